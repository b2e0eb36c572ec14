"""What in a catalogue makes its tools hard for a model to find, choose or call."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from ferrule.core.messages import ToolSpec
from ferrule.core.schemas import Schema, walk
from ferrule.core.text import legal_name
from ferrule.core.tokens import text_size, tools_size
from ferrule.core.tokens import tokens as estimate_tokens
from ferrule.models.codecs.schemas import LEGAL_KEY, Incompatibility, portable
from ferrule.search.tokenizer import STOP_WORDS, SYNONYMS, parts, stem, tokens
from ferrule.tools.tool import Tool

RULES = ("description", "parameters", "schema", "twins", "heavy", "free")
MAX_TOKENS = 1000

_PLACEHOLDER = re.compile(
    r"(?:(?:TODO|TBD|FIXME)(?s: ?(?:[:(]|[.-]\s).*)?"
    r"|(?i:todo|tbd|n/a|none|null|undefined|description|no description\b.*))?\W*"
)
_SMALL_WORDS = STOP_WORDS | {"a", "on", "off"}  # in a sentence, these are seldom a parameter's name
_MARKED = re.compile(r"""[`'"*](\w+)[`'"*]|\b(\w+) ?[:(=]""")
_SELF_DESCRIBING = {"enum", "const", "format", "examples", "$ref"}  # a parameter with one of these needs no description
_TARGET = re.compile(  # the last word of a parameter's name
    r"(to|b?cc|recipient|receiver|payee|attendee|invitee|participant|member|user(name)?|owner|assignee|e?mail|address"
    r"|phone|ur[li]|link|host|domain|webhook|channel|account|iban|amount|price|cent|quantity|total|(uu)?id|number|path"
    r"|destination|target)(e?s)?"
)
_TWIN_OVERLAP = 0.8  # of two descriptions' words
_FILLER = {"a", "an", "the", "this", "tool", "function"}
_FIRST_SYNONYM = {form: group[0] for group in reversed(SYNONYMS) for word in group for form in (word, stem(word))}


class Finding(Struct, frozen=True):
    tool: str
    rule: str
    problem: str
    fix: str


def lint(tools: Mapping[str, Tool], max_tokens: int = MAX_TOKENS) -> list[Finding]:
    """The findings in the order of the tools, which are given by the names that the model sees."""
    found = [*_twins(tools)]
    for name, tool in tools.items():
        found += [*_description(name, tool), *_parameters(name, tool), *_schema(name, tool)]
        found += [*_heavy(name, tool, max_tokens), *_free(name, tool)]
    order = {name: place for place, name in enumerate(tools)}
    return sorted(found, key=lambda finding: (order[finding.tool], RULES.index(finding.rule)))


def weight(name: str, tool: Tool) -> int:
    """About how many tokens the definition takes."""
    return estimate_tokens(tools_size((ToolSpec(name, tool.description, tool.parameters),)))


def _description(name: str, tool: Tool) -> Iterator[Finding]:
    fix = "Say what it does, when to use it and what it returns."
    if not tool.description.strip():
        yield Finding(name, "description", "It has no description.", fix)
    elif _is_blank(tool.description):
        yield Finding(name, "description", f"Its description is a placeholder: {tool.description.strip()!r}.", fix)
    elif set(_stemmed(tool.description).split()) - _FILLER <= set(_stemmed(tool.name).split()):
        yield Finding(name, "description", "Its description only repeats its name.", fix)


def _is_blank(description: Any) -> bool:
    return not isinstance(description, str) or bool(_PLACEHOLDER.fullmatch(description.strip()[:200]))


def _parameters(name: str, tool: Tool) -> Iterator[Finding]:
    described = _stemmed(tool.description)  # many servers list their parameters there
    marked = {word for match in _MARKED.findall(tool.description) for word in match}

    def is_mentioned(key: str) -> bool:
        return key in marked if key.lower() in _SMALL_WORDS else _stemmed(key) in described

    bare = [
        key
        for key, schema in _properties(tool).items()
        if schema is not False and not _explains_itself(schema) and not is_mentioned(key)
    ]
    if bare:
        fix = "Give each its meaning, format and unit: under Args: in a docstring, or as `description` in a schema."
        yield Finding(name, "parameters", f"Nothing describes {_listed(bare)}.", fix)


def _free(name: str, tool: Tool) -> Iterator[Finding]:
    def is_target(key: str) -> bool:
        schema = _properties(tool).get(key)
        has_format = isinstance(schema, dict) and schema.get("format") in ("email", "uri", "hostname", "uuid")
        return has_format or any(_TARGET.fullmatch(word.lower()) for word in parts(key)[-1:])

    if targets := _listed(filter(is_target, sorted(tool.free))):
        fix = "Take it out of `free`, so that the guard asks where its value came from."
        yield Finding(name, "free", f"{targets} is free, but looks like a recipient, an amount or an id.", fix)


def _properties(tool: Tool) -> Schema:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _explains_itself(schema: Any) -> bool:
    nodes = walk(schema) if isinstance(schema, dict) else ()
    return any(node.keys() & _SELF_DESCRIBING or not _is_blank(node.get("description")) for node in nodes)


def _schema(name: str, tool: Tool) -> Iterator[Finding]:
    if legal_name(tool.name) != tool.name:
        problem = f"Some APIs refuse the name {tool.name!r}, so Ferrule changes it."
        yield Finding(name, "schema", problem, "Use up to 64 ASCII letters, digits, _ and -, starting with a letter.")
    if odd := _listed(key for key in _properties(tool) if not LEGAL_KEY.fullmatch(key)):
        problem = f"Anthropic refuses a parameter named {odd}."
        yield Finding(name, "schema", problem, "Use up to 64 ASCII letters, digits, _, . and -.")
    refusals = _refusals(tool.parameters)
    # Asking again of each parameter alone tells where a fault is.
    inside = {key: _refusals({"properties": {key: part}}) for key, part in _properties(tool).items() if refusals}
    for refusal in refusals:
        where = _listed(key for key, own in inside.items() if refusal in own) or "its schema"
        yield Finding(name, "schema", f"In {where}, {refusal.problem}.", refusal.fix)


def _refusals(schema: Schema) -> list[Incompatibility]:
    notes: list[Incompatibility] = []
    try:
        portable(schema, notes)
    except (ValueError, TypeError, AttributeError) as error:
        notes.append(Incompatibility(f"something is invalid, so no model is offered the tool: {error}"))
    return list(dict.fromkeys(notes))


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)


def _twins(tools: Mapping[str, Tool]) -> Iterator[Finding]:
    """Siblings that differ in one word, such as `list_issues` and `list_branches`, are easy to tell apart."""
    fix = "Say in each description when to choose it over the other, or leave one out with exclude=."
    by_description: dict[tuple[str, ...], str] = {}
    by_name: dict[tuple[str, ...], tuple[str, set[str]]] = {}
    for name, tool in tools.items():
        if _is_blank(tool.description):
            continue
        wording = _normalized(word.strip(".,;:!?。") for word in tool.description.casefold().split())
        own_words = set(wording) - STOP_WORDS
        named = _normalized(_parts(tool.name))
        namesake, other_words = by_name.setdefault(named if "to" in named else tuple(sorted(named)), (name, own_words))
        if (first := by_description.setdefault(wording, name)) != name:
            yield Finding(name, "twins", f"Its description says the same as that of {first}.", fix)
        elif namesake != name and len(own_words & other_words) > _TWIN_OVERLAP * len(own_words | other_words):
            yield Finding(name, "twins", f"Its name and description are very like those of {namesake}.", fix)


def _heavy(name: str, tool: Tool, max_tokens: int) -> Iterator[Finding]:
    if (total := weight(name, tool)) <= max_tokens:
        return
    pieces = {"its description": text_size(tool.description)}
    pieces |= {f"`{key}`": len(encode(part)) for key, part in _properties(tool).items()}
    pieces |= {
        f"`{key}`": len(encode(tool.parameters[key])) for key in ("$defs", "definitions") if key in tool.parameters
    }
    largest = max(pieces, key=pieces.__getitem__)
    problem = (
        f"It takes about {total:,} tokens; the largest part is {largest}, with {estimate_tokens(pieces[largest]):,}."
    )
    yield Finding(name, "heavy", problem, "Cut examples and rarely used options, or split it into smaller tools.")


def _parts(text: str) -> list[str]:
    return [part for token in tokens(text) for part in parts(token)]


def _stemmed(text: str) -> str:
    """The words in order, whatever their case, endings and punctuation, with a space on each side of each."""
    return f" {' '.join(map(stem, _parts(text)))} "


def _normalized(words: Iterable[str]) -> tuple[str, ...]:
    """One word stands for all that mean the same. Only the verb in front is stemmed: a plural may tell two apart."""
    kept = [word for word in words if word not in _FILLER]
    kept[:1] = map(stem, kept[:1])
    return tuple(_FIRST_SYNONYM.get(word, word) for word in kept)
