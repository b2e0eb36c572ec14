"""The page in headless Chromium."""

import asyncio
import shutil
from base64 import b64decode

import pytest

from ferrule import report
from ferrule.core.entries import Asked, Compacted, Decided, Finished, Offered, Started
from ferrule.core.messages import (
    Assistant,
    Call,
    Media,
    Text,
    Thinking,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    Usage,
    User,
)
from tests.report.runs import crawl, trip
from tests.support import need

pytestmark = pytest.mark.slow

MARKUP = (
    "\"'></title></style></div></svg><!--<script>window.hit=1</script><img id=evil src=x onerror=window.hit=1>&amp;"
)
PIXEL = b64decode("R0lGODlhAQABAIAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw==")
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = e => getComputedStyle(e).backgroundColor.startsWith('rgba') ? behind(e.parentElement)
    : getComputedStyle(e).backgroundColor;
  return Math.min(...[...document.body.querySelectorAll(':not(svg, svg *)')].filter(e => e.textContent).map(e => {
    const ratio = light(getComputedStyle(e).color) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def pages():
    """Made before the browser starts, since Playwright then holds this thread's event loop."""
    short = asyncio.run(trip(pace=0.02))[1]
    return {"short": short.to_html(), "cell": short._repr_html_(), "long": asyncio.run(crawl(1000)).to_html()}


@pytest.fixture(scope="module")
def browser(pages):
    from playwright.sync_api import sync_playwright

    need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Open a page. By the test's end it must have asked for nothing but its own file, and logged nothing."""
    file, seen = tmp_path / "run.html", []

    def show(html, width=1100, scheme="light", **options):
        file.write_text(html, encoding="utf-8")
        tab = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True, **options)
        tab.on("request", lambda request: request.url == file.as_uri() or seen.append(request.url))
        tab.on("console", lambda message: seen.append(message.text))
        tab.goto(file.as_uri())
        return tab

    yield show
    for context in browser.contexts:
        context.close()
    assert seen == []


def marked_up():
    """A thread with markup in every field that the page shows, and the texts that must come through whole."""
    texts = []

    def evil(name):
        texts.append(f"{name}{MARKUP}")
        return texts[-1]

    thread, id, name = evil("thread"), evil("id").replace("/", ""), MARKUP
    texts.remove(f"id{MARKUP}")
    media = Media(b"<svg onload=window.hit=1>", evil("image/svg+xml"), evil("file")), Media(PIXEL, "image/gif", MARKUP)
    parts = Thinking(evil("thinking")), Text(evil("text")), Call(id, evil("called"), evil("raw"))
    entries = [
        User((Text(MARKUP), Text(evil("prompt")), *media)),
        Offered((evil("offered"),), evil("outline")),
        Assistant(parts, detail=evil("detail"), usage=Usage(5, 5, model=evil("model"), cost=0)),
        Asked(id, evil("asked"), "{}", evil("why")),
        Decided(id, True, evil("edited"), evil("because")),
        Started(id, name, evil("arguments"), "composite", repairs=(evil("repair"),)),
        ToolResult(id, name, "error", evil("result"), media),
        ToolsLoaded((ToolSpec(evil("loaded"), evil("description"), {}),)),
        Compacted(3, evil("summary")),
        User((Text(evil("note")),), note=True),
        Finished("failed", evil("ending")),
    ]
    child = [User((Text(evil("task")),)), Assistant((Text(evil("child")),))]
    return report.render(thread, {thread: entries, f"{thread}~>{id}": child}), [*texts, id]


@pytest.mark.parametrize("policy", ["kept", "removed"])
def test_markup_in_every_field_stays_text(show, policy):
    page, texts = marked_up()
    tab = show(page if policy == "kept" else page.replace("Content-Security-Policy", "Nothing"), width=360)
    tab.evaluate(OPEN_ALL)
    shown = tab.inner_text("body")
    assert [text for text in texts if text not in shown] == []
    assert tab.title().startswith(MARKUP)
    assert tab.locator("script, #evil, [onerror], [onload]").count() == 0
    assert tab.evaluate("window.hit") is None
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth)") == [1, 1]
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_unseen_characters_are_spelt_out(show):
    tab = show(report.render("t", {"t": [User((Text("a\0b\x1b[2J\u202egnp.exe\ud800 é"),))]}))
    assert tab.inner_text("h1") == "a\\x00b\\x1b[2J\\u202egnp.exe\\ud800 é"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_phone(show, pages, scheme):
    tab = show(pages["short"], width=320, scheme=scheme)
    tab.evaluate(OPEN_ALL)
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    assert tab.evaluate(CONTRAST) >= 4.5
    red = int(tab.evaluate("getComputedStyle(document.body).backgroundColor")[4:].partition(",")[0])
    assert (red < 128) == (scheme == "dark")


def test_parallel_calls_overlap_and_a_child_lies_within_its_call(show, pages):
    tab = show(pages["short"], java_script_enabled=False)

    def bar(name):
        box = tab.locator(f".row:has(b:text-is('{name}')) .track i").first.bounding_box()
        return box["x"], box["x"] + box["width"]

    assert bar("Step 1")[0] < bar("find_trains")[0] < bar("get_weather")[1]
    assert bar("get_weather")[0] < bar("find_trains")[1]
    assert bar("hotels")[0] < bar("find_hotels")[0] < bar("find_hotels")[1] < bar("hotels")[1]
    repair = tab.get_by_text("removed a trailing comma")
    assert not repair.is_visible()
    tab.get_by_text("repaired").click()
    assert repair.is_visible()


def test_a_thousand_steps_fold_up_and_links_open_them(show, pages):
    tab = show(pages["long"])
    assert tab.locator("svg a").count() == 1000
    assert tab.evaluate("document.documentElement.scrollHeight") < 4000
    assert not tab.locator("#step-500").is_visible()
    tab.locator("svg a").nth(499).dispatch_event("click")
    tab.locator("#step-500").wait_for()
    tab.locator("table a.bad").click()
    assert "503 Service Unavailable" in tab.locator(":target").inner_text()
    assert 0 <= tab.locator(":target").bounding_box()["y"] < 800


def test_a_notebook_shows_the_answer_and_keeps_its_own_style(show, pages):
    tab = show(f"<!doctype html><meta charset=utf-8><h1>Notebook</h1>{pages['cell']}")
    assert "You have two seats" in tab.inner_text("body")
    assert tab.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"
    tab.get_by_text("The run").click()
    frame = tab.frame_locator("iframe")
    frame.locator("table a.bad").click()
    assert "Voss" in frame.locator(":target").inner_text()


def test_markup_stays_text_in_a_notebook(show):
    tab = show(f"<!doctype html><meta charset=utf-8>{report.notebook(MARKUP, marked_up()[0])}")
    assert tab.inner_text("div") == MARKUP
    tab.get_by_text("The run").click()
    assert tab.frame_locator("iframe").locator("h1").inner_text().startswith(MARKUP)
    assert [frame.locator("script, #evil").count() for frame in tab.frames] == [0, 0]
