"""Recording and replaying, apart from pytest."""

import asyncio
import cProfile
import json
from itertools import count
from pathlib import Path
from uuid import uuid4

import pytest

from ferrule import Agent, Limits, Media, Tool
from ferrule.core.entries import Compacted
from ferrule.core.errors import AnswerError, ConfigError, ContextOverflow, RateLimited
from ferrule.core.events import TextDelta
from ferrule.core.messages import Assistant, Call, Native, Text, Thinking, Usage
from ferrule.models.errors import OverTokenRate
from ferrule.testing import Offline, Replay, ReplayError, ScriptedModel, call
from ferrule.workspace import Workspace

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
NO_KEY = "openai:some-model"


@pytest.fixture(autouse=True)
def no_model_in_the_environment(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "FERRULE_MODEL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "recording.json"


def provider(*replies):
    """Like a real one, it makes up ids and signatures each time."""

    def fresh(reply):
        part = Call(uuid4().hex, reply.name, reply.arguments) if isinstance(reply, Call) else Text(reply)
        parts = Thinking("Hm.", uuid4().hex), Native(uuid4().hex), part
        return Assistant(parts, origin="somewhere", usage=Usage(10, 2, model="m"), native=uuid4().hex)

    return ScriptedModel(*map(fresh, replies))


def weather(
    config=NO_KEY, *, instructions="Be brief.", about="Tell the weather.", schema=SCHEMA, result="Rain.", more=()
):
    definition = {"name": "get_weather", "description": about, "parameters": schema}
    tool = Tool.define(definition, lambda _: result() if callable(result) else result)
    return Agent("weather", instructions, config=config, tools=[tool, *more])


async def record(path, prompt="Oslo?", **options):
    with Replay(path, record=True):
        return await weather(provider(call("get_weather", city="Oslo"), "It rains."), **options).ask(prompt)


async def failure(path, prompt="Oslo?", **options):
    with pytest.raises(ReplayError) as caught, Replay(path):
        await weather(**options).ask(prompt)
    return str(caught.value).partition("\n\n")[2].rpartition("\n\n")[0]


async def test_it_replays_with_no_key_while_the_real_tool_runs(path):
    recorded, runs = await record(path), []
    with Replay(path):
        async with weather(result=lambda: runs.append(1) or "Rain.").stream("Oslo?") as run:
            deltas = [event.text async for event in run if isinstance(event, TextDelta)]
            reply = await run.reply()
    assert (reply.text, deltas, runs) == ("It rains.", ["It rains."], [1])
    assert reply.usage.each == recorded.usage.each
    assert Agent.stand_in is None


async def test_the_file_is_stable_and_says_each_thing_once(path):
    await record(path, instructions="Be brief.\nBe kind.")
    first = path.read_text()
    await record(path, instructions="Be brief.\nBe kind.")
    assert path.read_text() == first
    assert [first.count(text) for text in ("Tell the weather.", "Oslo?", "Rain.", "somewhere")] == [1, 1, 1, 0]
    setup = json.loads(first)["steps"][0]["setup"]
    assert (setup["instructions"], setup["schema of get_weather"]["properties"]) == (
        ["Be brief.", "Be kind."],
        SCHEMA["properties"],
    )


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        ({"instructions": "Be long."}, "The instructions changed:\n- Be brief.\n+ Be long."),
        ({"instructions": ""}, "The instructions changed:\n- Be brief."),
        ({"about": "Tell the sky."}, "The description of get_weather changed:\n- Tell the weather.\n+ Tell the sky."),
        ({"result": "Sun."}, "The result of get_weather changed:\n- Rain.\n+ Sun."),
        ({"result": "Rain. "}, "The result of get_weather changed:\n- Rain.\n+ 'Rain. '"),
        ({"result": "\x1b[2J"}, "The result of get_weather changed:\n- Rain.\n+ '\\x1b[2J'"),
        ({"prompt": "Rome?"}, "The user's message changed:\n- Oslo?\n+ Rome?"),
        ({"more": [Tool(lambda: 1, name="one")]}, "The tools changed:\n  get_weather\n+ one"),
        (
            {"result": lambda: {}["x"]},
            "The conversation changed:\n- result of get_weather: Rain.\n"
            "+ result of get_weather (error): Error: KeyError: 'x'",
        ),
    ],
)
async def test_a_change_is_named_with_its_diff(path, change, diff):
    await record(path)
    assert await failure(path, **change) == diff


async def test_a_changed_schema_or_picture_is_named(path):
    await record(path, result=Media(b"one", "image/png"))
    diff = await failure(path, schema={"type": "object", "properties": {"city": {"type": "integer"}}})
    assert diff.startswith("The schema of get_weather changed:")
    assert '-       "type": "string"\n+       "type": "integer"' in diff
    assert "checksum" in await failure(path, result=Media(b"two", "image/png"))


@pytest.mark.parametrize("separator", [" ", "\n"])
async def test_the_diff_of_a_long_result_is_short_and_shows_the_change(path, separator):
    text = separator.join(map(str, range(5000)))
    await record(path, result=text)
    diff = await failure(path, result=text.replace("3456", "CHANGED"))
    assert "3456" in diff and "CHANGED" in diff and len(diff) < 400
    assert len(await failure(path, result=text.replace("1", "x"))) < 500


async def test_values_that_vary_can_be_ignored_before_or_after_recording(path):
    ticks = count(1000)
    options = {"result": lambda: f"Rain at {next(ticks)}."}
    await record(path, **options)
    for ignore in (
        lambda replay: replay.ignore(r"\d+", r"[a-z]*ored"),
        lambda replay: replay.ignore_results("get_weather"),
    ):
        with Replay(path) as replay:
            ignore(replay)
            assert (await weather(**options).ask("Oslo?")).text == "It rains."
    for model in (provider(call("get_weather", city="Oslo"), "It rains."), None):
        with Replay(path, record=bool(model)) as replay:
            replay.ignore(r"\d+", "Oslo")
            assert (await weather(model or NO_KEY, **options).ask("Oslo?")).text == "It rains."
    assert "Rain at <ignored>." in path.read_text()
    with pytest.raises(ReplayError, match="Sun at"), Replay(path) as replay:
        replay.ignore(r"\d+", "Oslo")
        await weather(result="Sun at 5.").ask("Oslo?")


async def test_no_secret_is_stored_and_other_secrets_replay(path, monkeypatch):
    async def run(model, password, key):
        monkeypatch.setenv("DB_PASSWORD", password)
        model.secrets = (key,)
        with Replay(path):
            result = {"password": password, "token": "ghp_" + uuid4().hex + "1"}
            return await weather(model, instructions=f"Use {key}.", result=result).ask(f"Try {password}.")

    await run(provider(call("get_weather", city='first"pass1'), "It was first-key-1."), 'first"pass1', "first-key-1")
    assert "first" not in path.read_text() and "ghp_" not in path.read_text()
    assert (await run(ScriptedModel(), "second-pass2", "second-key-2")).text == "It was [key removed]."


@pytest.mark.parametrize(
    "template",
    [
        "sk-proj-{}",
        "github_pat_{}",
        "sk_live_{}",
        "Authorization: Bearer {}",
        "eyJhbGciOiJub25lIn0.eyJzdWIiOjF9.{}",
        "postgresql://app:{}@db/orders",
        "-----BEGIN PRIVATE KEY-----\n{0}\n{0}\n-----END PRIVATE KEY-----",
    ],
)
@pytest.mark.parametrize("form", [str, lambda text: {"file": text}], ids=["text", "json"])
async def test_a_secret_is_known_by_its_shape(path, template, form):
    harmless = "risk-assessment-of-2024-projects http://localhost:8080/a@b postgres://app:app@db Bearer authentication"
    secret, other = "1" + uuid4().hex, "1" + uuid4().hex
    await record(path, result=form(f"{harmless}\n{template.format(secret)}"))
    assert secret not in path.read_text() and harmless in path.read_text()
    with Replay(path):
        await weather(result=form(f"{harmless}\n{template.format(other)}")).ask("Oslo?")


def team(config, child_config, delays, about="Look a city up."):
    async def look(city: str) -> str:
        await asyncio.sleep(delays.get(city, 0))
        return f"{city} is fine."

    child = Agent("scout", config=child_config, tools=[Tool(look, description=about)])
    return Agent("boss", config=config, tools=[child])


async def record_team(path, delays):
    def scout(request):
        return request.messages[-1].text if request.messages[1:] else call("look", city=request.messages[0].text)

    boss = ScriptedModel([call("scout", task="Oslo"), call("scout", task="Rome")], "Both are fine.")
    with Replay(path, record=True):
        await team(boss, ScriptedModel(then=scout), delays).ask("Go.")
    return path.read_text()


async def test_children_side_by_side_record_and_replay_in_any_order(path):
    assert await record_team(path, {"Oslo": 0.02}) == await record_team(path, {"Rome": 0.02})
    with Replay(path):
        assert (await team(None, NO_KEY, {"Oslo": 0.02}).ask("Go.")).text == "Both are fine."


async def test_a_change_in_a_child_is_not_taken_for_a_changed_result(path):
    await record_team(path, {})
    with pytest.raises(ReplayError, match="The description of look changed"), Replay(path):
        await team(NO_KEY, NO_KEY, {}, about="Peek.").ask("Go.")


async def test_fewer_and_more_requests_and_a_swallowed_failure_all_fail(path):
    await record(path)
    with pytest.raises(ReplayError, match=r"1 of the requests in .* were not made"), Replay(path):
        await weather().replace(limits=Limits(steps=1)).ask("Oslo?")
    with pytest.raises(ReplayError, match="more requests than"), Replay(path):
        await (await weather().ask("Oslo?")).ask("And Rome?")
    with pytest.raises(ReplayError, match="user's message"), Replay(path):
        await asyncio.gather(weather().ask("Rome?"), return_exceptions=True)


async def test_the_same_request_twice_gets_its_replies_in_order(path):
    for model in (ScriptedModel("Tails.", "Heads.", RateLimited("Enough.", status=429)), NO_KEY):
        agent = Agent("coin", config=model)
        with Replay(path):
            assert [(await agent.ask("Toss.")).text for _ in range(2)] == ["Tails.", "Heads."]
            with pytest.raises(RateLimited, match="Enough"):
                await agent.ask("Toss.")


async def test_equal_requests_side_by_side_keep_their_replies(path):
    second_answered = asyncio.Event()

    async def slow(_):
        await second_answered.wait()
        return "Tails."

    for model in (ScriptedModel(slow, lambda _: second_answered.set() or "Heads."), NO_KEY):
        agent = Agent("coin", config=model)
        with Replay(path):
            replies = await asyncio.gather(agent.ask("Toss."), agent.ask("Toss."))
        assert [reply.text for reply in replies] == ["Tails.", "Heads."]


async def test_the_work_of_a_step_does_not_grow_with_the_run(path):
    async def work(steps):
        for model in (provider(*[call("get_weather")] * steps, "Done."), NO_KEY):
            with Replay(path, record=model is not NO_KEY), cProfile.Profile() as profile:
                agent = weather(model).replace(limits=Limits(steps=None))
                await agent.ask("Oslo?")
        return sum(entry.callcount for entry in profile.getstats())

    await work(1)  # imports
    assert await work(200) < await work(50) * 5


async def test_a_change_late_in_a_long_run_is_named(path):
    results = iter([*["Rain."] * 2399, "Sun."])
    agent = weather(ScriptedModel(*[call("get_weather")] * 1200, "Done."), result=lambda: next(results))
    agent.limits = Limits(steps=None)
    with Replay(path):
        await agent.ask("Oslo?")
    with pytest.raises(ReplayError, match=r"result of get_weather changed:\n- Rain.\n\+ Sun."), Replay(path):
        await agent.ask("Oslo?")


class OwnOverflow(ContextOverflow):
    pass


@pytest.mark.parametrize("kind", [ContextOverflow, OverTokenRate, OwnOverflow])
async def test_paging_an_overflow_and_compaction_replay(path, kind):
    overflow = kind("Too long.")
    overflow.window = 3000
    script = [
        Assistant((Call("toolu_123", "get_weather", "{}"),)),
        call("read_result", handle="toolu_123", offset=9000),
        overflow,
    ]
    for model in (ScriptedModel(*script, then="Done.", context_window=8000), NO_KEY):
        with Replay(path):
            reply = await weather(model, result="Rain. " * 10_000).ask("Oslo?")
        assert reply.text == "Done."
        assert any(isinstance(entry, Compacted) and entry.count for entry in reply.entries)


async def test_a_replayed_error_may_be_retried_as_the_recorded_one(path):
    for model in (ScriptedModel(RateLimited("Wait.", status=429, retry=True)), NO_KEY):
        with Replay(path), pytest.raises(RateLimited) as raised:
            await weather(model).ask("Oslo?")
        assert raised.value.retry


async def test_a_replayed_error_names_the_same_cure(path):
    malformed = Assistant((), "invalid", "No call in it ran.", cure="Use a larger model.")
    for model in (ScriptedModel(then=malformed), NO_KEY):
        with Replay(path), pytest.raises(AnswerError, match="Use a larger model"):
            await weather(model).ask("Oslo?")


async def test_a_replay_compacts_where_the_recording_did(path):
    def respond(request):
        if request.tools and next(steps) < 60:
            return Assistant((Native({"blob": uuid4().hex * 3}), Call(uuid4().hex, "get_weather", "{}")))
        return "Done."

    steps, compactions = count(), []
    for model in (ScriptedModel(then=respond, context_window=2000), NO_KEY):
        with Replay(path):
            entries = (await weather(model).ask("Oslo?")).entries
        compactions.append([index for index, entry in enumerate(entries) if isinstance(entry, Compacted)])
    assert compactions[0] == compactions[1] != []


async def test_a_workspace_replays_in_another_folder(path, tmp_path_factory):
    for model in (ScriptedModel(call("write_file", path="a.txt", content="Hi"), call("list_files"), "Done."), NO_KEY):
        folder = tmp_path_factory.mktemp("workspace")
        with Replay(path):
            await Agent("a", config=model, tools=[Workspace(folder)]).ask("Write it.")
        assert (folder / "a.txt").read_text() == "Hi"


async def test_a_failed_recording_leaves_the_old_one(path):
    await record(path)
    before = path.read_bytes()
    with pytest.raises(RateLimited), Replay(path, record=True):
        await weather(ScriptedModel(RateLimited("Later."))).ask("Oslo?")
    assert path.read_bytes() == before


async def test_a_file_that_git_or_an_editor_touched_is_read_and_a_broken_one_is_named(path):
    await record(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with Replay(path):
        assert (await weather().ask("Oslo?")).text == "It rains."
    path.write_text("<<<<<<< HEAD\n")
    with pytest.raises(ConfigError, match=r"recording\.json is not a recording"):
        Replay(path)


async def test_offline_forbids_live_models_only(path):
    live = ScriptedModel("Hi.")
    live.live = True
    await record(path)
    with Offline():
        assert (await Agent("a", config=ScriptedModel("Hi.")).ask("Hi.")).text == "Hi."
        with Replay(path):
            await weather(live).ask("Oslo?")
    for config in (live, NO_KEY, None):
        with pytest.raises(ReplayError, match="'a' made a live request"), Offline():
            await Agent("a", config=config).ask("Hi.")
    with pytest.raises(ReplayError, match="'scout' made a live request"), Offline():
        await team(ScriptedModel(call("scout", task="Oslo"), "Never mind."), live, {}).ask("Go.")
    with pytest.raises(ReplayError, match="live request"), Offline(), Replay(path, record=True):
        await weather(live).ask("Oslo?")
    assert live.requests == []


async def test_a_recording_of_the_first_release_plays_although_more_is_now_removed_and_mended(monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "made0up1/token2")
    monkeypatch.setenv("SSH_KEY", "/home/ada/.ssh/id_ed25519")

    def fail():
        raise OSError(
            "made0up1/token2 made0up1%2Ftoken2 pg://a:madeup@db pg://a:madeup12345@db "
            "?key=madeup1234 Bearer madeup1234madeup1234"
        )

    def read():
        return ["made0up1/token2 /home/ada/.ssh/id_ed25519 pg://a:madeup@db", Media(b"\x89PNG\r\n\x1a\n", "image/jpeg")]

    with Replay(Path(__file__).with_name("first-release.json")):
        assert (await Agent("a", tools=[fail, read]).ask("Go.")).text == "Done."
