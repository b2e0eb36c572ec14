"""An agent's search: the index that agents share, the hint on language, and the local model."""

import asyncio
import gc
import threading
import weakref
from importlib.util import find_spec

import pytest

from ferrule import Agent, Tool
from ferrule.errors import ConfigError, MissingExtra
from ferrule.search import ToolIndex, finder, local
from ferrule.testing import ScriptedModel, call
from tests.search.support import Topics, catalogue, define, names
from tests.support import need, results

ENGLISH = catalogue(
    send_email="Send a message to a mailbox.",
    forecast="Tell the weather in a city.",
    rollout="Restart nginx with kubectl.",
)
RUSSIAN = catalogue(send_email="Отправляет письмо адресату.", get_weather="Возвращает прогноз погоды.")
SPANISH = catalogue(send_email="Envía un correo al cliente.", get_weather="Devuelve el pronóstico del tiempo.")


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """The size of each index that is built."""
    sizes, ranker = [], finder.Ranker
    monkeypatch.setattr(finder, "_recent", type(finder._recent)())
    monkeypatch.setattr(finder, "Ranker", lambda documents: sizes.append(len(documents)) or ranker(documents))
    return sizes


def searcher(tools, query, *then, **settings):
    """So small a window that it searches, however few its tools."""
    bulky = define("bulky", "", rows={"description": "x " * 2000})
    model = ScriptedModel(call("search_tools", query=query), *then, then="Done.", context_window=4000)
    return Agent("a", config=model, tools=[*tools, bulky], **settings)


async def search(tools, query, **settings):
    return results(await searcher(tools, query, **settings).ask("Go."))[0].text


async def test_replaced_and_fresh_agents_share_one_index(built):
    agent = searcher(ENGLISH, "weather")
    await asyncio.gather(agent.ask("Go."), *(search(ENGLISH, "weather") for _ in range(5)))
    await agent.replace(instructions="For Ann.").ask("Go.")
    assert "forecast" in await search([define(tool.name, tool.description) for tool in ENGLISH], "weather")
    assert built == [4]


async def test_a_changed_tool_is_indexed_anew(built):
    assert "forecast" not in await search(ENGLISH, "zebra")
    assert "forecast" in await search([ENGLISH[0], define("forecast", "Count each zebra."), ENGLISH[2]], "zebra")
    assert built == [4, 4]


async def test_a_shared_index_leads_to_each_agents_own_tool_and_keeps_none_alive(built):
    class Account:
        def __init__(self, user):
            self.user = user

        def balance(self):
            """Tell the balance."""
            return self.user

    async def ask(account):
        agent = searcher([Tool(account.balance)], "balance", call("call_tool", name="balance"))
        return results(await agent.ask("Go."))[1].text

    ann = Account("Ann")
    assert [await ask(ann), await ask(Account("Bob")), built] == ["Ann", "Bob", [2]]
    ann = weakref.ref(ann)
    gc.collect()
    assert ann() is None


async def test_tools_are_embedded_once_for_each_embedder():
    first, second = Topics(), Topics()
    for embedder in first, first, second:
        assert "forecast" in (await search(ENGLISH, "umbrella", tool_search=embedder)).splitlines()[1]
    assert [sum("forecast" in text for text in embedder.seen) for embedder in (first, second)] == [1, 1]


class Download:
    """An embedder whose model cannot be had until `works` is set. Each attempt lasts until `may_end` is."""

    def __init__(self):
        self.attempts, self.works, self.may_end = 0, False, threading.Event()
        self.may_end.set()

    def __call__(self, texts):
        self.attempts += 1
        assert self.may_end.wait(30)
        if not self.works:
            raise ConfigError("The model could not be downloaded.")
        return Topics()(texts)


async def test_an_embedder_that_has_failed_is_left_alone_for_a_while(monkeypatch):
    monkeypatch.setattr(finder, "monotonic", lambda: 0)
    embedder = Download()
    found = await asyncio.gather(*(search(ENGLISH, "weather", tool_search=embedder) for _ in range(4)))
    found.append(await search(ENGLISH[1:], "weather", tool_search=embedder))
    assert all("forecast" in text for text in found) and embedder.attempts == 1


@pytest.mark.parametrize("has_worked", [False, True])
async def test_no_search_waits_while_a_failed_embedder_is_tried_again(monkeypatch, has_worked):
    monkeypatch.setattr(finder, "_FIRST_PAUSE", 0)
    embedder = Download()
    embedder.works = has_worked
    await search(ENGLISH, "weather", tool_search=embedder)
    embedder.works = False
    await search(ENGLISH, "weather", tool_search=embedder)

    embedder.may_end.clear()
    for _ in range(2):
        assert "forecast" in await search(ENGLISH, "weather", tool_search=embedder)
    embedder.works = True
    embedder.may_end.set()
    async with asyncio.timeout(30):
        while "forecast" not in await search(ENGLISH, "umbrella", tool_search=embedder):
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "query", ["отправь письмо", "查询天气", "enviar un correo", "Wetter für Berlin abrufen", "отправь письмо по email"]
)
async def test_a_query_in_another_language_is_told_to_use_english(query):
    assert "search again in English" in (await search(ENGLISH, query)).splitlines()[0]


@pytest.mark.parametrize(("tools", "example"), [(RUSSIAN, "Отправляет письмо"), (SPANISH, "Envía un correo")])
async def test_an_english_query_is_shown_the_tools_language(tools, example):
    first, found, *_ = (await search(tools, "send an email")).splitlines()
    assert example in first and "search again" in first and "send_email" in found


@pytest.mark.parametrize(
    ("tools", "query"),
    [
        (ENGLISH, "book a table for dinner"),
        (ENGLISH, "kubectl nginx"),
        (ENGLISH, "xyzzy"),
        (ENGLISH, "write to Zbigniew Kowalczyk"),
        (ENGLISH, "weather in 北"),
        (ENGLISH, "12 + 7"),
        (RUSSIAN, "закажи такси"),
        (RUSSIAN, "send_email"),
        (SPANISH, "enviar un correo"),
    ],
)
async def test_a_query_in_the_tools_language_gets_no_hint(tools, query):
    assert "language" not in await search(tools, query)


async def test_the_hint_quotes_no_tool_that_is_not_enabled():
    definition = {"name": "fire", "description": "Увольняет сотрудника."}
    text = await search([Tool.define(definition, print, enabled=lambda _: False), *RUSSIAN], "send an email")
    assert "search again" in text and "Увольняет" not in text


def test_a_wrong_setting_or_a_missing_extra_is_named(monkeypatch):
    with pytest.raises(ConfigError, match="tool_search must be"):
        Agent("a", tool_search="Local")
    local.shared_embedder.cache_clear()
    monkeypatch.setattr(local, "has_extra", lambda: False)
    with pytest.raises(MissingExtra, match="local"):
        Agent("a", tool_search="local")


@pytest.mark.slow
async def test_the_local_model_finds_by_meaning_and_comes_back_after_a_crash():
    need(find_spec("xllamacpp"), "xllamacpp")
    query = "is it going to be chilly in Oslo"
    assert "forecast" in (await search(ENGLISH, query, tool_search="local")).splitlines()[1]

    embedder = local.shared_embedder()
    embedder._server._process.kill()
    embedder._server._process.wait()
    index = ToolIndex([*ENGLISH, define("long", "!" * 5000)], embedder)
    assert names(index.search("drop Ann a line by post", 1)) == ["send_email"]
