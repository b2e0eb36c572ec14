"""A tool: what the model is told, how a call is checked, and what runs."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Self, TypedDict, TypeVar, Unpack, get_args, overload

import msgspec

from ferrule.core import json_repair
from ferrule.core.canonical import digest, order_free
from ferrule.core.context import RunContext
from ferrule.core.entries import Effect, ToolId
from ferrule.core.errors import DefinitionError, ToolError
from ferrule.core.planner import Order
from ferrule.core.schemas import Schema, walk
from ferrule.core.text import legal_name, valid_unicode
from ferrule.tools.adapters import ForeignTool, adapt, foreign_class
from ferrule.tools.approval import Rule, call_by_name, named_parameters
from ferrule.tools.context import Context
from ferrule.tools.schema.fields import convert
from ferrule.tools.schema.repair import repair_schema
from ferrule.tools.schema.return_type import return_schema
from ferrule.tools.schema.shapes import NO_DEFAULT, Shape
from ferrule.tools.schema.signature import Signature, layers, name_of
from ferrule.tools.validation import Checker

F = TypeVar("F", bound=Callable[..., Any])
Handler = Callable[[dict[str, Any], Context[Any]], Any]

Enabled = Callable[[RunContext[Any]], bool | Awaitable[bool]]

DEFAULT_TIMEOUT = 300.0
DEFAULT_GRACE = 5.0
_OPTIONS = "__ferrule_options__"
_SCHEMA_KEYS = ("parameters", "arguments", "input_schema", "inputSchema")


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    timeout: float | None  # seconds; None waits for ever
    grace: float  # seconds that a write may go on for once its run is cancelled
    # A function gets the checked arguments, as one dict or by name, and returns whether to ask, or the reason.
    approval: bool | Rule
    enabled: Enabled | None  # asked once in each run; a tool that is not enabled does not exist for that run
    external: bool  # it does not run here: its calls wait for `resume(results=…)`
    keep: bool  # its result is not cut to `Limits.result_size`, and survives compaction
    pinned: bool  # always offered, however many tools there are
    exclusive: bool  # never runs beside another call of its batch
    effect: Effect
    # Labels for a policy such as `Guard`.
    free: Collection[str]  # the arguments that choose no recipient or target, such as a message's text
    trusted: bool  # no outsider can write its result
    confined: bool | Callable[[dict[str, Any]], bool]  # it reaches nobody, and what it does can be undone


class Checked(msgspec.Struct):
    """Arguments that passed: as JSON, as its text, and as the values that the function takes."""

    arguments: dict[str, Any]
    text: str
    values: dict[str, Any]
    repairs: tuple[str, ...]


class Tool:
    """A function as a tool. Its name, description and schema come from its signature and docstring."""

    name: str
    description: str
    parameters: Schema
    effect: Effect
    _shapes: dict[str, Shape] | None  # None if the handler takes JSON
    secrets: tuple[str, ...] = ()  # a child agent's keys
    source = ""  # the label of the toolset that it came from, if its name alone may not be unique
    origin = ""  # a digest of that toolset's identity
    server = ""  # the name of the MCP server or HTTP API that carries out its calls
    queue = ""  # calls that share one keep the model's order
    # Its MCP server's annotations, or None where it gives none. They are claims, and set no option.
    title = ""
    read_only_hint: bool | None = None  # which only lets it run beside others of the kind
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None
    builtin = False  # one of Ferrule's own, which no policy is asked about
    takes_context = False
    hands_off = False  # it passes the conversation to another agent
    leads_to_agent = False  # it is a child agent or a hand-off
    function_names: Collection[str] = ()  # of the tools that its programs can call

    def __init__(self, function: Callable[..., Any] | ForeignTool, **options: Unpack[Options]) -> None:
        given: Any = {key: value for key, value in options.items() if value is not None or key == "timeout"}
        if foreign_class(function):
            adapted = adapt(function)
            self._define(adapted.definition, adapted.handler, adapted.options | given)
            return
        if not callable(function):
            raise DefinitionError(f"{function!r:.80} cannot be a tool: it is not callable.")
        merged: Any = {}
        for layer in reversed(layers(function)):
            merged |= getattr(layer, _OPTIONS, {})
        merged |= given
        name = merged.get("name") or name_of(function)
        if name == "<lambda>":
            raise DefinitionError('A lambda has no name for the model to call. Use Tool(function, name="…").')
        signature = Signature(function, name)
        self._shapes = signature.shapes
        self._set_up(legal_name(name), signature.description, signature.parameters, merged)
        self._use(function, signature.call)
        self.takes_context = bool(signature.contexts)

    @classmethod
    def define(
        cls, definition: Mapping[str, Any], handler: Callable[..., Any] | None = None, **options: Unpack[Options]
    ) -> Self:
        """Make a tool from its JSON definition.

        `handler` gets the checked arguments as one dict, and the `Context` too if it has a parameter named
        `context`. With no handler, the tool is `external`.
        """
        if handler is None:
            handler, options = dict, options | {"external": True}
        tool = cls.__new__(cls)
        tool._define(definition, handler, options)
        return tool

    def _define(self, definition: Mapping[str, Any], handler: Callable[..., Any], options: Options) -> None:
        name, description, parameters = _read_definition(definition)
        if not callable(handler):
            raise DefinitionError(f"The handler of {name} is not callable.")
        self._shapes = None
        self._set_up(name, description, parameters, options)
        self.takes_context = _takes_context(handler)
        if isinstance(returns := definition.get("outputSchema"), dict):
            self.returns = returns
        if self.takes_context:
            self._use(handler, lambda arguments, context: handler(arguments, context=context))
        else:
            self._use(handler, lambda arguments, _: handler(arguments))

    def _set_up(self, name: str, description: str, parameters: Schema, options: Options) -> None:
        check_options(name, options)
        self.name = options.get("name") or name
        given = options.get("description")
        self.description = valid_unicode(description if given is None else given)
        self.parameters = parameters
        try:
            msgspec.json.encode((self.name, parameters))
        except (TypeError, ValueError, RecursionError) as error:
            raise DefinitionError(f"The definition of {name!r} is not JSON: {error}") from None
        self.effect = options.get("effect", "write")
        self.timeout = options.get("timeout", None if self.effect == "composite" else DEFAULT_TIMEOUT)
        self.grace = options.get("grace", DEFAULT_GRACE)
        self.approval = options.get("approval", False)
        if callable(self.approval):
            self._named_parameters(self.approval)  # a rule that cannot be called is refused now
        self.conditions: tuple[Enabled, ...] = (rule,) if (rule := options.get("enabled")) else ()  # all must hold
        self.external = options.get("external", False)
        self.keep = options.get("keep", False)
        self.pinned = options.get("pinned", False)
        self.exclusive = options.get("exclusive", False)
        free = options.get("free", ())
        self.free = frozenset([free] if isinstance(free, str) else free)
        self.trusted = options.get("trusted", False)
        self.confined = options.get("confined", False)
        if self.free and self._shapes is not None and (unknown := self.free - self.field_names):
            raise DefinitionError(f"{self.name}: free names {min(unknown)!r}, which is not one of its parameters.")

    def _use(self, function: Callable[..., Any], handler: Handler) -> None:
        self.function = function
        self.handler = handler
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

    @property
    def identity(self) -> ToolId:
        return ToolId(self.name, self.source, self.origin)

    @property
    def version(self) -> str:
        """What an approval is good for: this tool, with this schema."""
        return digest([self.source, self.name, order_free(self.parameters)])

    @property
    def order(self) -> Order:
        return Order(self.exclusive, self.queue, self.read_only_hint or self.effect == "read")

    @functools.cached_property
    def returns(self) -> Schema | None:
        """The schema of its value, if that is known. It only informs: no value is checked against it."""
        return return_schema(self.function)

    @functools.cached_property
    def field_names(self) -> frozenset[str]:
        """Those of its parameters, and of the fields in them at any depth."""
        declared = (node.get("properties") for node in walk(self.parameters))
        return frozenset(name for fields in declared if isinstance(fields, dict) for name in fields)

    @functools.cached_property
    def checker(self) -> Checker:
        """Compiled on first use, since most of a large catalogue is never called. Raises `ValueError`."""
        return Checker(self.parameters)

    def check(self, text: str) -> Checked:
        """Read, repair and check a call's raw arguments. Raises `ToolError` with a message for the model."""
        try:
            checker = self.checker
        except ValueError as error:
            raise ToolError(f"{self.name} cannot be used: its schema is invalid ({error}).") from None
        try:
            arguments, repairs = json_repair.read_object(text)
            checker.check(arguments, repairs)
            if repairs:
                text = msgspec.json.encode(arguments).decode()
            values = arguments if self._shapes is None else convert(self._shapes, arguments)
        except json_repair.Unreadable as error:
            raise ToolError(f"{self.name} did not run. The arguments cannot be read: {error}.") from None
        except ToolError as error:
            raise ToolError(f"{self.name} did not run. Correct these arguments and call it again:\n{error}") from error
        return Checked(arguments, text, values, tuple(repairs))

    def received(self, text: str) -> dict[str, Any]:
        """The values that the function would see for these arguments, its defaults included. Raises `ToolError`."""
        if self._shapes is None:
            fields = self.parameters.get("properties", {}).items()
            defaults = {
                name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field
            }
        else:
            defaults = {name: shape.default for name, shape in self._shapes.items() if shape.default is not NO_DEFAULT}
        return defaults | self.check(text).values

    def asks(self, arguments: dict[str, Any]) -> bool | str:
        """Whether a call with these checked arguments needs a person's approval, or why it does."""
        if not callable(self.approval):
            return self.approval
        if named := self._named_parameters(self.approval):
            return call_by_name(
                self.approval, named, arguments | self.received(msgspec.json.encode(arguments).decode())
            )
        return self.approval(arguments)

    def is_confined(self, arguments: dict[str, Any]) -> bool:
        return self.confined(arguments) if callable(self.confined) else self.confined

    def _named_parameters(self, rule: Rule) -> list[inspect.Parameter]:
        declared = self.parameters.get("properties")
        names = (declared if isinstance(declared, dict) else {}) | (self._shapes or {})
        return named_parameters(rule, self.name, names)

    async def close(self) -> None:
        """Free what the tool holds, as a child agent does its toolsets."""

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


@overload
def tool(function: F, /, **options: Unpack[Options]) -> F: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Give a function or a method its tool options, for whichever agent later takes it."""
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function):
        raise DefinitionError(f'{function!r:.80} is not callable. To name a tool, write @tool(name="…").')
    check_options(name_of(function), options)

    # The options go on a wrapper, so that one function can be several tools.
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    functools.update_wrapper(wrapper, function, updated=())
    wrapper.__name__, wrapper.__doc__ = name_of(function), function.__doc__ if inspect.isroutine(function) else None
    setattr(wrapper, _OPTIONS, options)
    return wrapper


def is_marked(thing: object) -> bool:
    """Whether `@tool` was put on it."""
    return inspect.isroutine(thing) and hasattr(thing, _OPTIONS)


def check_options(name: str, options: Options) -> None:
    if not options:
        return
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(sorted(Options.__optional_keys__))
        raise DefinitionError(f"{name}: there is no tool option {min(unknown)!r}. The options are {known}.")
    if options.get("effect", "write") not in get_args(Effect):
        effects = '"read", "idempotent", "write" or "composite"'
        raise DefinitionError(f"{name}: effect must be {effects}, not {options['effect']!r}.")
    if not (options.get("enabled") is None or callable(options["enabled"])):
        raise DefinitionError(f"{name}: enabled must be a function of the RunContext, not {options['enabled']!r}.")
    if options.get("external") and options.get("effect") == "composite":
        raise DefinitionError(f"{name}: an external tool runs elsewhere, so it cannot be composite.")
    if not isinstance(options.get("trusted", False), bool):
        raise DefinitionError(f"{name}: trusted must be True or False, not {options['trusted']!r}.")
    free = options.get("free", ())
    if not (isinstance(free, Collection) and all(isinstance(each, str) for each in free)):
        raise DefinitionError(f"{name}: free must list the names of parameters, not {free!r}.")
    grace = options.get("grace", 0)
    if not (isinstance(grace, int | float) and grace >= 0):
        raise DefinitionError(f"{name}: grace must be a number of seconds, 0 or more, not {grace!r}.")
    if inspect.iscoroutinefunction(options.get("approval")):
        raise DefinitionError(f"{name}: approval must be a sync function. An agent's policy may be async.")
    timeout = options.get("timeout")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise DefinitionError(f"{name}: timeout must be a positive number of seconds or None, not {timeout!r}.")


def _read_definition(definition: Mapping[str, Any]) -> tuple[str, str, Schema]:
    if not isinstance(definition, Mapping):
        raise DefinitionError(f"A tool's definition must be a mapping, not {type(definition).__name__}.")
    if isinstance(definition.get("function"), Mapping):  # OpenAI's Chat form
        definition = definition["function"]
    name, description = definition.get("name"), definition.get("description") or ""
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError(f"A tool's definition needs a name; this one has the keys {list(definition)}.")
    if not isinstance(description, str):
        raise DefinitionError(f"The description of {name} must be text.")
    schema: Any = next((definition[key] for key in _SCHEMA_KEYS if definition.get(key) is not None), {})
    if not isinstance(schema, Mapping):
        raise DefinitionError(f"The parameters of {name} must be a JSON Schema, not {type(schema).__name__}.")
    schema = repair_schema(dict(schema))
    declared = schema.get("type", "object")
    if "object" not in (declared if isinstance(declared, list) else [declared]):
        raise DefinitionError(f'The schema of {name} must have the type "object", not {declared!r}.')
    return name, description, schema or {"type": "object", "properties": {}}


def _takes_context(handler: Callable[..., Any]) -> bool:
    code = getattr(layers(handler)[-1], "__code__", None)
    return bool(code and "context" in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])
