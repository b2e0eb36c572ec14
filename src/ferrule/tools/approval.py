"""A tool's `approval` function, and what it is called with."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ferrule.core.errors import DefinitionError

Rule = Callable[..., bool | str]


def named_parameters(rule: Rule, tool: str, properties: Mapping[str, Any]) -> list[inspect.Parameter]:
    """The rule's parameters that are named like the tool's. With none, it takes all the arguments as one dict.

    `lambda country: "XX" in country` would otherwise look among the dict's keys, and never ask.
    """
    try:
        parameters = list(inspect.signature(rule).parameters.values())
    except (TypeError, ValueError):  # a built-in such as `bool`
        return []
    plain = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = [each for each in plain if each.name in properties]
    unfilled = [each for each in plain if each.name not in properties and each.default is each.empty]
    if named and not unfilled:
        return named
    takes_one = any(each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters)
    if not named and takes_one and all(each is parameters[0] for each in unfilled):
        return []
    takes = ", ".join(each.name for each in parameters) or "nothing"
    raise DefinitionError(
        f"{tool}: approval must take one dict of all the arguments, or only parameters that are named like the "
        f"tool's ({', '.join(properties) or 'it has none'}). It takes: {takes}."
    )


def call_by_name(rule: Rule, parameters: list[inspect.Parameter], values: Mapping[str, Any]) -> bool | str:
    """An argument that was left out and has no default is `None`, unless the rule has a default of its own."""
    given = {
        each.name: values.get(each.name, None if each.default is each.empty else each.default) for each in parameters
    }
    positional = [given.pop(each.name) for each in parameters if each.kind is each.POSITIONAL_ONLY]
    return rule(*positional, **given)
