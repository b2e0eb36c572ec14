"""The chat page in headless Chromium, and the command that serves it."""

import asyncio
import json
import shutil
import signal
import sys

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from ferrule.stores import SQLiteStore
from tests.support import need
from tests.web.shop import shop
from tests.web.support import Site

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MARKUP = "<img src=/x onerror=window.hit=1><script>window.hit=1</script>"


@pytest.fixture
async def page():
    """By the test's end it must have raised no error, and asked nothing of another origin."""
    need(shutil.which("chromium"), "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page, faults, origins = await browser.new_page(), [], set()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: origins.add(httpx.URL(request.url).netloc))
        yield page
        await browser.close()
    assert (faults, len(origins)) == ([], 1)


@pytest.fixture
async def site(tmp_path, page):
    agent = shop(SQLiteStore(tmp_path / "threads.db"), tmp_path / "ledger")
    async with Site(agent, tmp_path / "ledger", owner=lambda request: "ann", page=True, debug=True) as site:
        await page.goto(site.url + "/")
        yield site


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_citations_are_links(site, page):
    await say(page, "cite")
    for _ in range(2):
        await expect(page.get_by_label("Sources").get_by_role("link")).to_have_attribute("href", "https://a.example/")
        await page.reload()


async def test_a_reload_in_mid_answer_and_stopping(site, page):
    answers = page.locator(".prose")
    await say(page, "wait")
    await expect(answers).to_have_text(["First half,"])
    await page.reload()
    await expect(answers).to_have_text(["First half,"])
    await site.open_gate()
    await expect(answers).to_have_text(["First half, second half."])
    await expect(button(page, "Stop")).to_be_hidden()
    assert len(site.model.requests) == 1

    site.model.gate.clear()
    await say(page, "wait")
    await expect(answers).to_have_count(2)
    await button(page, "Stop").click()
    await expect(page.get_by_role("status")).to_have_text("Stopped.")
    await expect(page.locator(".bubble")).to_have_text(["wait", "wait"])


async def test_approving_editing_and_denying(site, page):
    last = page.locator(".prose").last
    await say(page, 'call refund {"cents": 5}')
    await expect(page.locator(".reason")).to_have_text("It pays out 5 cents.")
    await button(page, "Approve").dblclick()
    await expect(last).to_have_text("Got refunded 5.")

    await say(page, 'call refund {"cents": 6}')
    await expect(button(page, "Approve")).to_be_visible()
    await page.reload()
    await page.locator(".waits").get_by_role("button", name="Edit").press("Enter")
    await page.get_by_label("Arguments").fill("{")
    await button(page, "Approve").click()
    await expect(page.locator(".problem")).to_be_visible()
    await page.get_by_label("Arguments").fill('{"cents": 9007199254740993}')
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(last).to_contain_text("refunded 9007199254740993")

    await say(page, f"call clerk {json.dumps({'task': 'call refund ' + json.dumps({'cents': 7})})}")
    await page.get_by_label("Reason for denying").fill("Too late.")
    await button(page, "Deny").click()
    await expect(last).to_contain_text("Too late.")
    assert site.effects == [["ann", "refund", 5], ["ann", "refund", 9007199254740993]]


async def test_words_that_come_too_late_to_steer_begin_the_next_turn(site, page):
    async def end_the_run_first(route):
        site.model.gate.set()
        await expect(button(page, "Regenerate")).to_be_visible()
        await route.continue_()

    await page.route("**/steer", end_the_run_first)
    await say(page, "wait")
    await expect(page.locator(".prose")).to_have_text(["First half,"])
    await say(page, "say Next.")
    await expect(page.locator(".prose")).to_have_text(["First half, second half.", "Next."])


async def test_markdown_is_drawn_and_markup_stays_text(site, page):
    text = f"# Title\n\n- **a**\n  1. `b`\n\n|x|y|\n|-|-|\n|1|2|\n\n```\n{MARKUP}\n```\n{MARKUP}"
    await say(page, f"say {text} ![cat]({site.url}/cat.png) [go](javascript:window.hit=1) End.")
    answer = page.locator(".prose")
    await expect(answer).to_contain_text("End.")
    for selector, words in {"h2": "Title", "ul strong": "a", "ul ol code": "b", "td + td": "2", "pre": MARKUP}.items():
        await expect(answer.locator(selector)).to_have_text(words)
    await expect(answer.locator("a")).to_have_text(["[Image: cat]"])

    arguments = json.dumps({"cents": MARKUP + "\u202e"})
    await say(page, f"call refund {arguments}")
    await expect(page.locator(".call pre").first).to_contain_text(MARKUP + "\\u202e")
    assert await page.evaluate("[window.hit, document.querySelectorAll('img, main script').length]") == [None, 0]


async def test_threads_attachments_regenerating_and_editing(site, page):
    await page.set_input_files("#files", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"hello"})
    await expect(page.locator("#attached")).to_contain_text("a.txt")
    await say(page, "one")
    await expect(page.locator(".prose")).to_have_text(["Answer 1 to one [a.txt 5]"])
    await button(page, "Regenerate").click()
    await expect(page.locator(".prose")).to_have_text(["Answer 2 to one [a.txt 5]"])
    await button(page, "Edit").click()
    await say(page, "uno")
    await expect(page.locator(".prose")).to_have_text(["Answer 3 to uno [a.txt 5]"])

    await button(page, "New thread").click()
    await say(page, "two")
    await expect(page.locator("nav .title")).to_have_text(["two", "uno"])
    await page.get_by_role("link", name="uno").click()
    await expect(page.locator(".prose")).to_have_text(["Answer 3 to uno [a.txt 5]"])
    link = await page.get_by_role("link", name="Run’s page").evaluate("link => link.href")
    assert "Answer 3 to uno" in (await site.http.get(link)).text
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(page.locator("nav .title")).to_have_text(["two"])


async def test_the_command_serves_only_its_own_page(page, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import asyncio\nfrom ferrule import Agent\nfrom ferrule.testing import ScriptedModel\n"
        "agent = Agent('<b>mine', config=ScriptedModel('Hello.', KeyError('why'), lambda _: asyncio.sleep(600)))\n"
    )
    command = [sys.executable, "-m", "ferrule", "web", "mine.py", "--store", "threads.db"]
    process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdout=-1, stderr=-1)
    try:
        address = httpx.URL((await process.stdout.readline()).decode().strip())
        assert address.host == "127.0.0.1"
        await page.goto(str(address))
        await expect(page.get_by_role("heading")).to_have_text("<b>mine")
        await say(page, "Hi.")
        await expect(page.locator(".prose")).to_have_text("Hello.")
        await expect(button(page, "Stop")).to_be_hidden()
        await say(page, "Fail.")
        await expect(page.get_by_role("alert")).to_contain_text("KeyError: 'why'")
        await expect(button(page, "Stop")).to_be_hidden()
        async with page.expect_response(lambda response: "ag-ui" in response.url):
            await say(page, "This stream is still open when the command is stopped.")

        async with httpx.AsyncClient(trust_env=False) as http:
            threads = address.copy_with(path="/threads")
            assert len((await http.get(threads)).json()) == 1
            for url in threads.copy_remove_param("token"), threads.copy_set_param("token", "é"):
                assert (await http.get(url)).status_code == 401
            for headers in {"host": f"other.example:{address.port}"}, {"origin": "http://127.0.0.1:1"}:
                assert (await http.get(threads, headers=headers)).status_code == 403
    finally:
        process.send_signal(signal.SIGINT)
        said = (await process.communicate())[1].decode()
    assert "Traceback" not in said
