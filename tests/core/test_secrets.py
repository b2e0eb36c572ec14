import json
import logging
import os
from urllib.parse import quote_plus

import pytest

from ferrule import Agent, Tool
from ferrule.core.secrets import redact, redact_error
from ferrule.testing import ScriptedModel, call
from tests.support import result_of, results

SECRET = 'made/up "1" & <2>é'


def failing(message):
    def fetch():
        raise OSError(message)

    return fetch


@pytest.mark.parametrize("variable", ["CHAT_BOT_TOKEN", "PGPASSWORD", "db_pass", "AWS_SECRET_ACCESS_KEY", "STRIPE_KEY"])
@pytest.mark.parametrize("spell", [str, quote_plus, json.dumps, repr])
async def test_a_secret_variables_value_leaves_results_errors_logs_and_pages(variable, spell, monkeypatch, caplog):
    tools = [failing(f"404 for {spell(SECRET)}"), Tool(lambda: f"found {spell(SECRET)}", name="read")]
    agent = Agent("a", config=ScriptedModel([call("fetch"), call("read")], f"It is {SECRET}"), tools=tools)
    monkeypatch.setenv(variable, SECRET + "\n")
    with caplog.at_level(logging.WARNING, "ferrule"):
        reply = await agent.ask(f"Use {SECRET}")
    assert "Traceback" in caplog.text
    for text in (*(result.text for result in results(reply)), caplog.text, reply.to_html()):
        assert "[key removed]" in text and "made/up" not in text and "made%2F" not in text


async def test_so_does_one_that_the_tool_itself_has_just_set(monkeypatch):
    def load():
        monkeypatch.setenv("LATE_TOKEN", "made0up1token2")
        return {"token": os.environ["LATE_TOKEN"]}

    assert (await result_of(load)).text == '{"token": "[key removed]"}'


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KEYBOARD", "us-international-2"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-x1/agent.4242"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("SSH_KEY", "/home/ada/.ssh/id_ed25519"),
        ("TLS_KEY", "certificates/server1.pem"),
        ("PASSWORD_STORE_DIR", "~/.password-store"),
        ("CLIENT_SECRET_FILE", "C:\\Users\\Ada\\client.json"),
        ("SORT_KEY", "last_modified_date"),
        ("DB_PASSWORD", "postgres"),
    ],
)
def test_a_plain_word_or_a_path_is_no_secret(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    assert redact(f"It is {value}.") == f"It is {value}."


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/Madeup1/Madeup2Madeup3/Madeup4Madeup5Ma"),
        ("DB_PASSWORD", "blue horse green staple"),
        ("SEARCH_API_KEY", "made-up-for-this-test"),
    ],
)
def test_but_a_secret_may_look_like_one(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    assert redact(f"It is {value}.") == "It is [key removed]."


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://shop:madeup@db/shop",
        "redis://:made@up@cache:6379",
        "host=db password=madeup dbname=shop",
        "https://maps.example/?q=tea&key=madeup1234&page=2",
        "https://files.example/a?X-Amz-Signature=madeup1234",
        "{'x-api-key': 'madeup1234'}",
        "Authorization: Basic madeupmadeup==",
        "Bearer madeup1234madeup1234",
        "postgres://ada:p@ss/madeup@db/shop",
        "{'Cookie': 'theme=dark; session=madeupmadeup'}",
        "Command '['curl', '-s', '-u', 'ada:madeup', 'shop.example']' failed",
        "Command 'deploy --token madeup1234' failed",
        "AccountName=shop;AccountKey=madeup1234==",
        "sk-madeup1234madeup1234madeup",
        "https://chat.example/bot1234567:madeupmadeupmadeupmadeup/send",
    ],
)
async def test_a_secret_known_by_its_shape_leaves_errors_and_logs_but_no_result(text, caplog):
    with caplog.at_level(logging.WARNING, "ferrule"):
        error = (await result_of(failing(text))).text
    assert "[key removed]" in error and "made" not in error + caplog.text
    assert redact_error(error) == error
    assert (await result_of(Tool(lambda: text, name="read"))).text == text


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8000/?to=ada@example.com",
        "connect(user=user, password=password)",
        "KeyError: 'token'",
        "docker run -u 1000:1000 shop",
        "--password requires a value",
        "max_tokens: 100000000",
        "Invalid token: expired",
    ],
)
def test_an_ordinary_error_is_left_whole(text):
    assert redact_error(text) == text


def test_every_record_of_the_log_is_covered(monkeypatch, caplog):
    monkeypatch.setenv("MAIL_PASSWORD", "made0up1")
    logging.getLogger("ferrule").warning("Failed at %s", "made0up1", exc_info=OSError("smtp://a:madeup@mail"))
    assert "made" not in caplog.text and "OSError: smtp://[key removed]@mail" in caplog.text
