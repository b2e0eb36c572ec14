"""Tools of other frameworks, made with the real packages."""

import datetime
from base64 import b64encode
from typing import Annotated

import pytest
from pydantic import BaseModel

from ferrule import Agent, Tool, Toolset
from ferrule.errors import DefinitionError
from ferrule.testing import ScriptedModel, call
from tests.support import result_of, results, run_python

langchain = pytest.importorskip("langchain_core.tools")
pydantic_ai = pytest.importorskip("pydantic_ai")

PDF = b"%PDF-1.4 chart"


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


class Stay(BaseModel):
    start: datetime.date
    nights: int = 1


def book(stay: Stay, guests: int = 2) -> str:
    """Book a room."""
    return f"{stay.start:%A}, {stay.nights} nights, {guests} guests"


async def book_async(stay: Stay, guests: int = 2) -> str:
    """Book a room."""
    return book(stay, guests)


class Booking(BaseModel):
    stay: Stay
    guests: int = 2


class Booker(langchain.BaseTool):
    args_schema: type[BaseModel] = Booking
    name: str = "book"
    description: str = "Book a room."

    def _run(self, stay: Stay, guests: int = 2):
        return book(stay, guests)


BOOKERS = pytest.mark.parametrize(
    "foreign",
    [
        langchain.tool(book),
        langchain.tool("book")(book_async),
        Booker(),
        pydantic_ai.Tool(book),
        pydantic_ai.Tool(book_async, name="book"),
    ],
    ids=["langchain", "langchain async", "langchain subclass", "pydantic-ai", "pydantic-ai async"],
)


@BOOKERS
@pytest.mark.parametrize("given", [list, Toolset])
async def test_it_runs_with_repaired_and_converted_arguments(foreign, given):
    model = ScriptedModel(call("book", stay={"start": "2027-01-15", "nights": "3"}), "Booked.")
    reply = await Agent("desk", config=model, tools=given([foreign])).ask("A room.")
    assert results(reply)[0].text == "Friday, 3 nights, 2 guests"


@BOOKERS
async def test_it_takes_options_and_refuses_bad_arguments(foreign):
    tool = Tool(foreign, effect="read")
    assert (tool.name, tool.description, tool.effect) == ("book", "Book a room.", "read")
    misspelt = await result_of(tool, '{"stay": {"start": "2027-01-15"}, "gests": 1}')
    assert "gests: no such field" in misspelt.text
    undated = await result_of(tool, '{"stay": {"start": "soon"}}')
    assert undated.status == "error" and "stay.start" in undated.text


@pytest.mark.parametrize("wrap", [langchain.tool, pydantic_ai.Tool])
async def test_a_write_that_times_out_is_in_doubt(wrap):
    def pay() -> str:
        """Pay."""
        raise TimeoutError

    assert (await result_of(wrap(pay))).status == "unknown"


async def test_tools_made_from_a_schema_or_for_one_string():
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    for foreign in (
        langchain.StructuredTool(
            name="shout", description="Shout.", args_schema=schema, func=lambda text: text.upper()
        ),
        pydantic_ai.Tool.from_schema(lambda **given: given["text"].upper(), "shout", "Shout.", schema),
    ):
        assert (await result_of(foreign, '{"text": "hi"}')).text == "HI"
    simple = Tool(langchain.Tool("shout", str.upper, "Shout."))
    [name] = simple.parameters["properties"]
    assert (await result_of(simple, f'{{"{name}": "hi"}}')).text == "HI"


async def test_their_errors_for_the_model():
    def refuse(error):
        def look() -> str:
            """Look."""
            raise error("Try another city.")

        return look

    handled = langchain.StructuredTool.from_function(refuse(langchain.ToolException), handle_tool_error=True)
    for foreign in handled, pydantic_ai.Tool(refuse(pydantic_ai.ModelRetry)):
        result = await result_of(foreign)
        assert result.status == "error" and result.text.endswith("Try another city.")


async def test_media_reaches_the_model_and_data_does_not():
    @langchain.tool(response_format="content_and_artifact")
    def chart():
        """Draw."""
        file = {"type": "file", "base64": b64encode(PDF).decode(), "mime_type": "application/pdf"}
        return [{"type": "text", "text": "Sales"}, file], {"rows": 7}

    def draw():
        file = pydantic_ai.BinaryContent(PDF, media_type="application/pdf")
        return pydantic_ai.ToolReturn("Sales", content=[file], metadata={"rows": 7})

    for foreign in chart, pydantic_ai.Tool(draw):
        result = await result_of(foreign)
        assert result.text == "Sales\n[application/pdf attached]" and result.media[0].data == PDF


async def test_records_that_look_like_content_blocks_keep_their_fields():
    @langchain.tool
    def files():
        """List."""
        return [{"type": "file", "name": "a.txt"}, {"type": "text", "text": "b", "size": 31}]

    text = (await result_of(files)).text
    assert "a.txt" in text and "31" in text


async def test_return_direct_ends_the_run():
    model = ScriptedModel(call("book", stay={"start": "2027-01-15"}))
    reply = await Agent("desk", config=model, tools=[langchain.tool(return_direct=True)(book)]).ask("A room.")
    assert reply.output == "Friday, 1 nights, 2 guests"


async def test_approval_is_kept():
    foreign = pydantic_ai.Tool(book, requires_approval=True, sequential=True, timeout=7)
    assert (Tool(foreign).exclusive, Tool(foreign).timeout) == (True, 7)
    model = ScriptedModel(call("book", stay={"start": "2027-01-15"}), "Booked.")
    reply = await Agent("desk", config=model, tools=[foreign]).ask("A room.")
    assert [each.name for each in reply.pending] == ["book"]


async def test_the_model_cannot_supply_an_injected_argument():
    @langchain.tool
    def whoami(
        id: Annotated[str, langchain.InjectedToolCallId], user: Annotated[str, langchain.InjectedToolArg] = "me"
    ):
        """Say who."""
        return f"{user} {bool(id)}"

    assert (await result_of(whoami)).text == "me True"
    assert "user: no such field" in (await result_of(whoami, '{"user": "other"}')).text


def with_user(user: Annotated[str, langchain.InjectedToolArg]):
    """Greet."""


def with_context(context: pydantic_ai.RunContext[str]):
    """Greet."""


class Kit(langchain.BaseToolkit):
    def get_tools(self):
        return [Booker()]


@pytest.mark.parametrize(
    ("foreign", "words"),
    [
        (langchain.tool(with_user), "def with_user(context: ferrule.Context"),
        (pydantic_ai.Tool(with_context), "def with_context(context: ferrule.Context"),
        (with_context, "Annotate it with ferrule.Context"),
        (pydantic_ai.Tool(book, prepare=lambda context, definition: None), "The prepare of book"),
        (pydantic_ai.FunctionToolset([book]), "list(toolset.tools.values())"),
        (Kit(), "toolkit.get_tools()"),
        (Booker() | str.upper, "runnable.as_tool("),
    ],
)
def test_what_needs_its_framework_gets_the_lines_that_work(foreign, words):
    with pytest.raises(DefinitionError) as refusal:
        Agent("desk", tools=[foreign])
    assert words in str(refusal.value)


@pytest.mark.slow
def test_no_framework_is_imported_for_a_function():
    source = """
        import sys, ferrule
        ferrule.Agent("a", tools=[ferrule.Tool(lambda: 1, name="one")])
        print({"langchain_core", "pydantic_ai", "pydantic"} & sys.modules.keys())
    """
    assert run_python(source).stdout == "set()\n"
