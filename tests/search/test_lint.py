import json
from importlib.util import find_spec

import pytest

from ferrule import Tool
from ferrule.search.lint import lint
from tests.cli.support import ferrule
from tests.search.support import catalogue, define
from tests.support import need, shared

GOOD = "Look it up in the register, which may take a minute."
TEXT = {"type": "string"}


def problems(*tools, **options):
    return [(found.tool, found.rule, found.problem) for found in lint({tool.name: tool for tool in tools}, **options)]


def with_schema(schema):
    return Tool.define({"name": "t", "description": GOOD, "parameters": {"type": "object"} | schema}, print)


@pytest.mark.parametrize(
    ("description", "said"),
    [
        ("", "no description"),
        (" \r\n", "no description"),
        ("TODO: write this", "placeholder"),
        ("TODO: write this\nsoon", "placeholder"),
        ("FIXME - later", "placeholder"),
        ("...", "placeholder"),
        ("No description provided.", "placeholder"),
        ("Gets the user.", "repeats its name"),
    ],
)
def test_a_description_that_says_nothing(description, said):
    [(_, rule, problem)] = problems(define("getUser", description))
    assert rule == "description" and said in problem


@pytest.mark.parametrize(
    "description", ["Todo list of a user.", "TODO-list of a user.", "None of a user's secrets.", "查询用户", GOOD]
)
def test_a_description_that_says_something(description):
    assert problems(define("getUser", description)) == []


def test_undescribed_parameters_are_named_together():
    tool = define("t", GOOD, ref=TEXT | {"title": "Ref"}, unit=TEXT | {"description": " "}, extra=True, gone=False)
    assert problems(tool) == [("t", "parameters", "Nothing describes `ref`, `unit`, `extra`.")]


def test_a_small_word_in_a_sentence_does_not_describe_a_parameter_of_that_name():
    tool = define("t", "Send a message to a mailbox.", to=TEXT, a=TEXT)
    assert problems(tool) == [("t", "parameters", "Nothing describes `to`, `a`.")]
    assert problems(define("t", "Add `a` to the total.\n  to (str): whose total", to=TEXT, a=TEXT)) == []


def test_parameters_that_are_described_some_other_way():
    properties = {
        "mode": {"enum": ["fast", "exact"]},
        "when": TEXT | {"format": "date"},
        "maybe": {"anyOf": [TEXT | {"description": "A code."}, {"type": "null"}]},
        "address": {"$ref": "#/$defs/Address"},
        "again": {"$ref": "#/properties/maybe/anyOf/0"},
        "register": TEXT,
    }
    definitions = {"Address": {"type": "object", "description": "Where they live."}}
    assert problems(with_schema({"properties": properties, "$defs": definitions})) == []
    assert problems(define("t", "Count them.\n\nArgs:\n  max_rows: at most so many", maxRows=TEXT)) == []


@pytest.mark.parametrize(
    ("schema", "said", "fix"),
    [
        ({"properties": {"register": {"type": "array"}}}, "In `register`, an array has no items", "`items`"),
        ({"properties": {"register": {"items": [TEXT]}}}, "items is a list", "`prefixItems`"),
        ({"properties": {"register": {"minimum": 0, "exclusiveMinimum": True}}}, "boolean", "bound itself"),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "anyOf", "alternatives"),
        ({"properties": {"register": {"type": "money"}}}, "invalid", "2020-12"),
        ({"properties": {"register": {"$ref": "#/$defs/Gone"}}}, "leads nowhere", "2020-12"),
        ({"properties": {"register[]": TEXT}}, "named `register[]`", "ASCII"),
        ({"properties": ["register"]}, "invalid", "2020-12"),
    ],
)
def test_a_schema_that_an_api_refuses(schema, said, fix):
    [found] = lint({"t": with_schema(schema)})
    assert found.rule == "schema" and said in found.problem and fix in found.fix


def test_a_name_that_an_api_refuses():
    assert [found.rule for found in lint({"files_read": define("files/read", GOOD)})] == ["schema"]


def test_findings_on_real_tools_agree_with_their_features():
    rows = map(json.loads, shared("real-tools/real-tools.jsonl").read_bytes().splitlines())
    for row in rows:
        found = lint({"t": Tool.define(row, print)})
        assert any("no description" in each.problem for each in found) == ("no-description" in row["features"])
        assert row["features"] or not any(each.rule == "schema" for each in found)


@pytest.mark.parametrize(
    "pair",
    [
        {"one": "Fetches the page at a URL.", "two": "retrieve a page at the URL"},
        {
            "find_flight": "Find flights by date, origin and goal.",
            "flightSearch": "By origin, goal and date, find flights.",
        },
    ],
)
def test_twins(pair):
    first, second = pair
    [(tool, rule, problem)] = problems(*catalogue(**pair))
    assert (tool, rule) == (second, "twins") and first in problem


@pytest.mark.parametrize(
    "pair",
    [
        {"list_issues": "List the issues of a repository.", "list_branches": "List the branches of a repository."},
        {"add": "Return x + y.", "subtract": "Return x - y."},
        {"html_to_pdf": "Convert HTML to PDF.", "pdf_to_html": "Convert PDF to HTML."},
        {"get_user": "Get the user by id.", "get_users": "Get the users by id."},
        {"create_plugin": "Create a new plugin project with web3", "build_plugin": "Build a plugin project"},
    ],
)
def test_siblings_are_not_twins(pair):
    assert problems(*catalogue(**pair)) == []


def test_a_heavy_definition_names_its_largest_part():
    tool = define("t", GOOD, country={"enum": [f"country {number}" for number in range(400)]})
    [(_, rule, problem)] = problems(tool)
    assert rule == "heavy" and "`country`" in problem
    assert problems(tool, max_tokens=5000) == []


TOOLS = '''
from ferrule import Tool

def forecast(place: str) -> str:
    """Tell tomorrow's weather.

    Args:
        place: A town.
    """

def mystery(x: int) -> str: ...

noisy = Tool.define(
    {"name": "noisy", "description": "Rings \\x1b[2J a [red]bell.", "parameters": {"properties": {"\\x07z": {}}}},
    print,
)
clean, tools = [forecast], [forecast, mystery, noisy]
'''


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(TOOLS)
    return lambda *arguments: ferrule("tools", *arguments, cwd=tmp_path)


def test_the_command_fails_on_a_finding(run):
    done = run("lint", "-t", "mine.py")
    assert done.returncode == 1
    assert "mystery\n  description: It has no description.\n    Fix: " in done.stdout
    assert "The heaviest: " in done.stdout and "\\x07z" in done.stdout and "\x07" not in done.stdout


def test_the_command_passes_clean_tools(run):
    done = run("lint", "-t", "mine.py:clean")
    assert done.returncode == 0 and done.stdout.endswith("No findings in 1 tool.\n")


def test_a_server_that_does_not_start_is_no_pass(run, tmp_path):
    need(find_spec("mcp"), "the MCP SDK")
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"gone": {"command": str(tmp_path / "absent")}}}))
    done = run("lint", "-t", "mine.py:clean", "--mcp", "mcp.json")
    assert done.returncode == 1 and "gone could not be checked" in done.stderr


def test_the_workspace_passes(run):
    done = run("lint")
    assert done.returncode == 0, done.stdout


def test_the_command_prints_json_without_ignored_rules(run):
    done = run("lint", "-t", "mine.py", "--json", "--ignore", "parameters", "--ignore", "schema")
    assert [(row["tool"], row["rule"]) for row in map(json.loads, done.stdout.splitlines())] == [
        ("mystery", "description")
    ]


def test_the_search_command(run):
    done = run("search", "ring", "bells", "weather", "-t", "mine.py")
    assert done.stdout == "noisy     Rings \\x1b[2J a [red]bell.\nforecast  Tell tomorrow's weather.\n"
    assert json.loads(run("search", "weather", "-t", "mine.py", "--json").stdout)["name"] == "forecast"
    done = run("search", "zebra", "-t", "mine.py")
    assert (done.returncode, done.stdout) == (1, "") and "No tool matches" in done.stderr
