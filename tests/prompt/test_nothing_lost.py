"""What must reach the model does, and nothing that a provider refuses ends a thread."""

import re
from contextlib import suppress

import pytest

from ferrule import Agent, Limits, Media, Tool, errors
from ferrule.core.fold import replay
from ferrule.entries import Compacted, Omitted
from ferrule.events import TextDelta
from ferrule.messages import Assistant, Text, ToolResult, Usage
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call


def is_summary(request):
    return request.messages[0].text.startswith("<record>")


def media_in(request):
    parts = (
        part
        for message in request.messages
        for part in getattr(message, "media", None) or getattr(message, "parts", ())
    )
    return [part.name for part in parts if isinstance(part, Media)]


def pdf(name, size=100):
    return Media(b"%PDF-1.7\n" + name.encode() * (size // len(name)), "application/pdf", name)


async def test_the_summariser_sees_every_write_and_every_word_of_the_user():
    sent, seen = [], []

    def think(request):
        if is_summary(request):
            seen.append(request.messages[0].text)
            return "A summary."
        return "Done." if seen else ["I will send the next one now. " * 15, call("send", invoice=len(sent))]

    model = ScriptedModel("Noted.", then=think, context_window=32_000)
    agent = Agent(
        "a", config=model, tools=[Tool(lambda invoice: sent.append(invoice), name="send")], limits=Limits(steps=999)
    )
    reply = await (await agent.ask("Rules. " * 2000 + "Never on Sundays." + " Rules." * 2000)).ask("Send them all.")
    known = re.findall(r'"invoice":(\d+)', "".join(seen) + repr(reply.messages))
    assert len(seen) > 1 and set(map(int, known)) == set(sent) and "Never on Sundays." in "".join(seen)
    assert reply.usage.requests == len(model.requests) - 1


async def test_a_pdf_is_measured_by_its_pages_and_then_by_the_providers_count():
    long = Media(b"%PDF-1.7\n" + b"<< /Type /Page >>\n" * 500, "application/pdf", "long.pdf")
    answer = Assistant((Text("Read."),), usage=Usage(9000))
    for file in pdf("scan.pdf", 10_000_000), long:
        model = ScriptedModel(call("fetch"), then=answer, context_window=128_000)
        await (await Agent("a", config=model, tools=[Tool(lambda file=file: file, name="fetch")]).ask("Read.")).ask(
            "More."
        )
        assert [media_in(request) for request in model.requests[1:]] == [[file.name]] * 2


async def test_dense_text_is_cut_to_what_the_provider_counts():
    seen, overflows = [], []

    def think(request):
        text = "".join(message.text for message in request.messages)
        tokens = 100 + sum(0.25 if letter.isascii() else 3 for letter in text)
        if tokens > 8192:
            overflows.append(tokens)
            return errors.ContextOverflow("Too long.")
        if not is_summary(request):
            seen.append(request.messages[-1].text.count("ሰ"))
        return Assistant(
            (call("article") if len(seen) < 9 and not is_summary(request) else Text("Done."),), usage=Usage(int(tokens))
        )

    await Agent(
        "a", config=ScriptedModel(then=think, context_window=8192), tools=[Tool(lambda: "ሰ" * 20_000, name="article")]
    ).ask("Read.")
    assert min(seen[1:]) > 400 and len(overflows) <= 2


@pytest.mark.parametrize("size", [4_500_000, 440_000])
async def test_a_paste_that_cannot_fit_leaves_the_conversation_as_it_was(size):
    def think(request):
        if sum(len(message.text) for message in request.messages) > 430_000:
            error = errors.ContextOverflow("Too long.")
            error.window = 128_000
            return error
        return "Noted."

    model = ScriptedModel(then=think, context_window=128_000)
    chat = Agent("a", config=model).conversation()
    for turn in range(20):
        before = await chat.ask(f"Fact {turn}: " + "words " * 50)
    with pytest.raises(errors.ContextOverflow):
        await chat.ask("x" * size)
    assert (await chat.ask("Sorry.")).messages[:-2] == before.messages


def picky(objection, *script):
    steps = iter(script)
    return ScriptedModel(then=lambda request: objection(request) or next(steps, "Done."), context_window=200_000)


@pytest.mark.parametrize("error", [errors.ContentRejected("Bad file."), errors.ProviderError("Odd.", status=400)])
async def test_only_the_refused_file_is_replaced_with_a_note(error):
    model = picky(lambda request: "bad.pdf" in media_in(request) and error, call("fetch"))
    agent = Agent("a", config=model, tools=[Tool(lambda: [pdf("good.pdf"), pdf("bad.pdf")], name="fetch")])
    reply = await (await agent.ask(["Read.", pdf("mine.pdf")])).ask("More.")
    assert media_in(model.requests[-1]) == ["mine.pdf", "good.pdf"] and "bad.pdf is left out" in reply.messages[2].text


async def test_an_error_that_has_another_cause_costs_no_file():
    model = picky(lambda request: len(model.requests) > 1 and errors.ProviderError("Bad setting.", status=400))
    reply = await Agent("a", config=model).ask(["Read.", pdf("mine.pdf")])
    with pytest.raises(errors.ProviderError) as caught:
        await reply.ask("More.")
    assert caught.value.messages == reply.messages


async def test_a_result_whose_text_is_refused_does_not_end_the_thread():
    def objection(request):
        refused = any(isinstance(message, ToolResult) and "\x00" in message.text for message in request.messages)
        return refused and errors.ProviderError("Invalid character.", status=400)

    chat = Agent(
        "a", config=picky(objection, call("fetch")), tools=[Tool(lambda: "a\x00b", name="fetch")]
    ).conversation()
    with pytest.raises(errors.ProviderError):
        await chat.ask("Read.")
    assert (await chat.ask("Hello?")).status == "done"


async def test_a_limit_in_bytes_drops_the_oldest_files_and_leaves_the_window_alone():
    model = picky(lambda request: len(media_in(request)) > 4 and errors.RequestTooLarge("413", status=413))
    chat = Agent("a", config=model).conversation()
    for number in range(5):
        reply = await chat.ask(["Read.", pdf(f"{number}.pdf")])
    assert media_in(model.requests[-1]) == ["2.pdf", "3.pdf", "4.pdf"]
    assert not any(isinstance(entry, Compacted) for entry in reply.entries)


def said_in(request):
    return repr([getattr(message, "parts", None) or getattr(message, "text", "") for message in request.messages])


def objects_to(word, objection):
    return lambda request: (word in said_in(request) or word.lower() in media_in(request)) and objection


OBJECTIONS = {
    "bad request": errors.ProviderError("Odd.", status=400),
    "server error": errors.ProviderError("Odd.", status=500, retry=True),
    "hangs up": errors.ProviderError("Broken.", retry=True),
    "firewall": errors.AuthenticationError("Blocked.", status=403),
    "filter": Assistant((), "refused", "content_filter"),
}


@pytest.mark.parametrize("objection", OBJECTIONS.values(), ids=OBJECTIONS)
@pytest.mark.parametrize("place", ["prompt", "answer", "arguments", "result", "file"])
async def test_whatever_part_is_refused_the_thread_goes_on_with_the_rest(objection, place, tmp_path):
    ran = []

    def word(here):
        return "TABOO" if here == place else f"fine {here}"

    def fetch(query: str):
        ran.append(query)
        return [word("result"), pdf(word("file").lower())]

    script = [*["Noted."] * 5, [word("answer"), call("fetch", query=word("arguments"))]]
    model = picky(objects_to("TABOO", objection), *(script[:5] if place == "prompt" else script))
    agent = Agent("a", config=model, tools=[fetch], store=SQLiteStore(tmp_path / "threads.db"))
    for number in range(5):
        await agent.ask(f"Fact {number}.", thread="t")
    with suppress(errors.FerruleError):  # a file that gets HTTP 400 is left out at once
        await agent.ask(word("prompt"), thread="t")
    await agent.ask("Hello?", thread="t")
    before = len(model.requests)
    reply = await agent.ask("Go on.", thread="t")

    assert reply.text == "Done." and len(model.requests) == before + 1 and len(ran) == (place != "prompt")
    kept = [f"Fact {number}." for number in range(5)] + ["Hello?"]
    if place != "prompt":
        kept += ["fine prompt", "fine answer" if place in ("result", "file") else "fine result"]
    assert all(text in said_in(model.requests[-1]) for text in kept)
    assert place != "file" or "fine result" in said_in(model.requests[-1])
    assert replay(reply.entries).history == reply.messages


@pytest.mark.parametrize("failures", [2, 3])
async def test_an_outage_costs_no_part_of_the_history(failures):
    model = ScriptedModel("Noted.", *[OBJECTIONS["server error"]] * failures, then="Done.")
    chat = Agent("a", config=model).conversation()
    await chat.ask(["Read.", pdf("mine.pdf")])
    for _ in range(failures):
        with suppress(errors.ProviderError):
            reply = await chat.ask("More.")
    assert reply.text == "Done." and not any(isinstance(entry, Omitted) for entry in reply.entries)


async def test_the_trials_of_a_search_are_counted_but_neither_streamed_nor_run():
    ran = []
    trial = ["Trying.", call("send")]
    model = ScriptedModel("Noted.", *[OBJECTIONS["server error"]] * 2, trial, trial, "Done.")
    chat = Agent("a", config=model, tools=[Tool(lambda: ran.append(1), name="send")]).conversation()
    await chat.ask("Hello.")
    with pytest.raises(errors.ProviderError):
        await chat.ask("More.")
    async with chat.stream("More.") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
        assert (text, ran, (await run.reply()).usage.requests) == ("Done.", [], 3)


@pytest.mark.parametrize("summary", ["", "I'm sorry, I can't help with that.", Assistant((Text("The us"),), "cut")])
async def test_the_users_messages_outlast_a_useless_summary(summary):
    model = ScriptedModel(then=lambda request: summary if is_summary(request) else "Noted.", context_window=8000)
    chat = Agent("a", config=model).conversation()
    for number in range(10):
        reply = await chat.ask(f"Fact {number}. " + "word " * 500)
    assert any(map(is_summary, model.requests))
    assert all(f"Fact {number}." in repr(reply.messages) for number in range(10))


async def test_a_refused_part_does_not_end_the_thread_by_failing_its_summary():
    model = ScriptedModel(then=lambda request: objection(request) or "Noted.", context_window=8000)
    objection = objects_to("TABOO", OBJECTIONS["firewall"])
    chat = Agent("a", config=model).conversation()
    with pytest.raises(errors.AuthenticationError):
        await chat.ask("TABOO " + "word " * 3000)
    assert (await chat.ask("word " * 2000)).text == "Noted." and any(map(is_summary, model.requests))
