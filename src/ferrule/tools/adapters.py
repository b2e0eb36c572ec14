"""Tools of other frameworks. LangChain's and pydantic-ai's run as they are, and any other gets advice.

They are known by their classes' packages, so nothing of a framework is imported until one of its tools is given.
"""

from base64 import b64decode
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from ferrule.core.errors import DefinitionError, ToolError
from ferrule.core.messages import Media
from ferrule.tools.context import Context
from ferrule.tools.returns import Final, Result

_FOREIGN = {
    ("langchain_core", "BaseTool"),
    ("langchain_core", "BaseToolkit"),
    ("langchain_core", "Runnable"),
    ("pydantic_ai", "Tool"),
    ("pydantic_ai", "AbstractToolset"),
    ("agents", "FunctionTool"),
    ("agno", "Function"),
    ("agno", "Toolkit"),
    ("smolagents", "Tool"),
}
_WITH_CONTEXT = """Give Ferrule its function, with a Context parameter for what the model must not supply:
    def {name}(context: ferrule.Context, …): ...  # context.deps is what you pass to ask(deps=…)
    Agent(…, tools=[{name}])"""
_DEFINE = """Pass the plain function that it was made from, or define it:
    definition = {"name": …, "description": …, "parameters": its_json_schema}
    Agent(…, tools=[Tool.define(definition, lambda arguments: its_function(**arguments))])"""


class LangChainTool(Protocol):
    def get_input_schema(self) -> Any: ...


class PydanticAITool(Protocol):
    @property
    def tool_def(self) -> Any: ...


ForeignTool = LangChainTool | PydanticAITool


class Adapted(NamedTuple):
    """The arguments for `Tool.define`."""

    definition: dict[str, Any]
    handler: Callable[..., Any]
    options: dict[str, Any]


def foreign_class(thing: object) -> tuple[str, str] | None:
    """The package and the name of the framework's class that this is an instance of."""
    for cls in type(thing).__mro__:
        if (found := (cls.__module__.partition(".")[0], cls.__name__)) in _FOREIGN:
            return found
    return None


def adapt(thing: Any) -> Adapted:
    """Raises `DefinitionError`, with the lines that would work, for what cannot run outside its framework."""
    match foreign_class(thing):
        case "langchain_core", "BaseTool":
            return _from_langchain(thing)
        case "pydantic_ai", "Tool":
            return _from_pydantic_ai(thing)
        case "langchain_core", "BaseToolkit":
            advice = "Pass its tools:\n    tools = toolkit.get_tools()\n    Agent(…, tools=tools)"
        case "langchain_core", "Runnable":
            advice = (
                "Make it a tool first:\n"
                '    tool = runnable.as_tool(name="…", description="…")\n    Agent(…, tools=[tool])'
            )
        case "pydantic_ai", "AbstractToolset":
            advice = (
                "For an MCP server, use ferrule.mcp. For a FunctionToolset, pass its tools:\n"
                "    tools = list(toolset.tools.values())\n    Agent(…, tools=tools)"
            )
        case _:
            advice = _DEFINE
    raise DefinitionError(f"A {type(thing).__name__} of another framework cannot be a tool as it is. {advice}")


def _from_langchain(tool: Any) -> Adapted:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    definition = convert_to_openai_tool(tool)["function"]
    if not isinstance(tool.args_schema, dict):
        if injected := _injected(tool):
            advice = _WITH_CONTEXT.format(name=tool.name)
            raise DefinitionError(f"{tool.name} needs LangChain to inject `{injected[0]}`. {advice}")
        # LangChain would drop an undeclared field in silence, or take it for an optional injected one.
        definition["parameters"] = {"additionalProperties": False} | definition["parameters"]

    def as_call(arguments: dict[str, Any], context: Context[Any]) -> dict[str, Any]:
        """Only for a whole call does LangChain return the status and the artifact."""
        return {"type": "tool_call", "name": tool.name, "args": arguments, "id": context.call_id}

    def run(arguments: dict[str, Any], context: Context[Any]) -> Any:
        return _langchain_result(tool, tool.invoke(as_call(arguments, context)))

    async def run_async(arguments: dict[str, Any], context: Context[Any]) -> Any:
        return _langchain_result(tool, await tool.ainvoke(as_call(arguments, context)))

    is_sync = getattr(tool, "func", None) and not getattr(tool, "coroutine", None)
    return Adapted(definition, run if is_sync else run_async, {})


def _injected(tool: Any) -> list[str]:
    """The required parameters that neither the model nor the call supplies."""
    from langchain_core.tools import InjectedToolCallId

    offered = getattr(tool.tool_call_schema, "model_fields", {})
    return [
        name
        for name, field in getattr(tool.get_input_schema(), "model_fields", {}).items()
        if name not in offered
        and field.is_required()
        and not any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in field.metadata)
    ]


def _langchain_result(tool: Any, message: Any) -> Any:
    from langchain_core.messages import ToolMessage

    if not isinstance(message, ToolMessage):
        return message
    if message.status == "error":
        raise ToolError(message.text)
    value: Any = message.content
    if value and isinstance(value, list) and not all(isinstance(part, str) for part in value):
        parts = [_langchain_block(block) for block in message.content_blocks]
        value = "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts
    return Result(Final(value) if tool.return_direct else value, message.artifact)


def _langchain_block(block: Any) -> Any:
    if block.get("base64") and block.get("mime_type"):
        return Media(b64decode(block["base64"]), block["mime_type"])
    return block["text"] if block["type"] == "text" and block.keys() <= {"type", "text", "id"} else block


def _from_pydantic_ai(tool: Any) -> Adapted:
    from pydantic import ValidationError
    from pydantic_ai import ModelRetry

    # The last two may restrict the tool, so they must not be ignored.
    needs = {"function": tool.takes_ctx, "prepare": tool.prepare, "args_validator": tool.args_validator}
    if needy := [name for name, value in needs.items() if value]:
        advice = _WITH_CONTEXT.format(name=tool.name)
        raise DefinitionError(f"The {needy[0]} of {tool.name} needs pydantic-ai's RunContext. {advice}")

    async def run(arguments: dict[str, Any]) -> Any:
        try:
            values = tool.function_schema.validator.validate_json(msgspec.json.encode(arguments))
        except ValidationError as error:
            raise ToolError(f"{tool.name} did not run. {error}") from None
        try:
            return _pydantic_ai_result(await tool.function_schema.call(values, None))
        except ModelRetry as error:
            raise ToolError(error.message) from error

    definition = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.tool_def.parameters_json_schema,
    }
    options = {"approval": tool.requires_approval, "exclusive": tool.sequential}
    return Adapted(definition, run, options | ({"timeout": tool.timeout} if tool.timeout else {}))


def _pydantic_ai_result(value: Any) -> Any:
    from pydantic_ai import BinaryContent, ToolReturn

    if isinstance(value, ToolReturn):
        more = [value.content] if isinstance(value.content, str) else list(value.content or ())
        return Result(_pydantic_ai_result([value.return_value, *more] if more else value.return_value), value.metadata)
    if isinstance(value, BinaryContent):
        return Media(value.data, value.media_type)
    if type(value) is dict:
        return {key: _pydantic_ai_result(item) for key, item in value.items()}
    return [_pydantic_ai_result(item) for item in value] if type(value) in (list, tuple) else value
