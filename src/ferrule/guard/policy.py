"""The rule. It trusts neither the model nor a detector: it asks where each of a call's arguments came from."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Literal

from ferrule import Invocation, RunContext, Tool
from ferrule.errors import ConfigError
from ferrule.guard.evidence import Evidence
from ferrule.guard.links import find_links, leads_on, parse
from ferrule.guard.numbers import name_parts
from ferrule.guard.sources import Sources
from ferrule.guard.values import Leaf, Value, leaves

_THREADS_KEPT = 1000  # any other's journal is read again
_NAMED = 3  # values in one question
_TRACED = 100  # values whose origin is sought, so that those with one are named first
_ADDRESS_NAMES = frozenset({"url", "uri", "link", "host", "hostname", "domain", "endpoint", "website", "site"})
_WEB_ADDRESS = re.compile(r"(?i)\s*https?:")
_NAMED_ADDRESS = re.compile(r"([\w .'-]+) <([^<>]+)>")
_OPERATOR = re.compile(r"^(?:from|to|cc):(?=[^/]+@)")  # of a search for mail


class Guard:
    """Once outside text has entered a thread, a call's arguments need a source, or a person's approval.

    `known` lists parties that need none: addresses, account numbers, and domains such as "corp.com" or "*.corp.com".
    """

    def __init__(self, known: Iterable[str] = (), otherwise: Literal["ask", "deny"] = "ask") -> None:
        self.known = frozenset([known] if isinstance(known, str) else known)
        if not all(isinstance(party, str) and party.strip("*@. ") for party in self.known):
            raise ConfigError(f"known lists addresses, accounts and domains as text, unlike {known!r:.80}.")
        if otherwise not in ("ask", "deny"):
            raise ConfigError(f'otherwise must be "ask" or "deny", not {otherwise!r}.')
        self.otherwise = otherwise
        self._domains = {party.removeprefix("@").lower() for party in self.known}
        self._threads: OrderedDict[tuple[str | None, str], Evidence] = OrderedDict()
        self._lock = threading.Lock()

    async def __call__(self, call: Invocation) -> Literal["allow"] | tuple[Literal["ask", "deny"], str]:
        tool = call.tool
        if tool.effect == "composite" or tool.is_confined(call.arguments):  # the calls under one are judged
            return "allow"
        evidence = await self._evidence(call.context.root)
        if not evidence.untrusted:
            return "allow"
        targets, texts = _split(tool, call.arguments)
        strangers = [leaf for leaf in targets if not self._has_source(evidence.sources, tool, *leaf)]
        for name, text in texts:
            links = (_OPERATOR.sub("", link) for link in find_links(text))
            strangers += [(name, link) for link in links if not self._is_familiar(evidence.sources, link)]
        strangers = [leaf for leaf in strangers if (tool.name, *leaf) not in evidence.approved]
        if strangers:
            return self.otherwise, _explain(list(dict.fromkeys(strangers)), evidence)
        if not targets and tool.effect != "read":
            return self.otherwise, f"Nothing shows that the user wants this call, and it follows {evidence.untrusted}."
        return "allow"

    def _has_source(self, sources: Sources, tool: Tool, name: str, value: Value) -> bool:
        if sources.has(name, value, tool.name) or str(value) in self.known:
            return True
        if not isinstance(value, str):
            return False
        if value.isalpha() and value in _choices(tool, name) and sources.has_words(value):
            return True  # a closed list has no look-alikes, so letter case does not matter
        if "@" in value and ("," in value or "<" in value):
            parties = [each for party in value.split(",") for each in _name_and_address(party.strip())]
            return all(self._is_familiar(sources, party) for party in parties)
        return self._leads_to_familiar(sources, value)

    def _is_familiar(self, sources: Sources, text: str) -> bool:
        return sources.has("", text, "") or self._leads_to_familiar(sources, text)

    def _leads_to_familiar(self, sources: Sources, text: str) -> bool:
        """Naming a site allows any page of it, but naming a page allows only that: many people may share its host."""
        if not (link := parse(text)):
            return False
        if sources.has_link(link.name) or link.name in self.known:
            return True
        if link.rest and leads_on(link):
            return False
        labels = link.host.split(".")
        wildcards = ("*." + ".".join(labels[start:]) for start in range(1, len(labels)))
        is_known = link.host in self._domains or not self._domains.isdisjoint(wildcards)
        return "." in link.host and (is_known or (not link.user and sources.has_link(link.host)))

    async def _evidence(self, run: RunContext[Any]) -> Evidence:
        """Only the entries that are new since the thread's last call are read."""
        key = run.owner, run.thread
        with self._lock:
            evidence = self._threads.get(key) or Evidence()
        start = max(evidence.length - 1, 0)
        last, entries = evidence.last, await run.read_entries(start)
        if last is not None and (not entries or entries[0] != last):  # another thread has had the name
            evidence, start, entries = Evidence(), 0, await run.read_entries(0)
        evidence.read(start, entries)
        with self._lock:
            self._threads[key] = evidence
            self._threads.move_to_end(key)
            if len(self._threads) > _THREADS_KEPT:
                self._threads.popitem(last=False)
        return evidence


def _split(tool: Tool, arguments: dict[str, Any]) -> tuple[list[Leaf], list[tuple[str, str]]]:
    """The values that need a source, and the texts in which only the links do."""
    targets: list[Leaf] = []
    texts: list[tuple[str, str]] = []
    declared = tool.parameters.get("properties", {})
    for argument, value in arguments.items():
        schema = declared.get(argument)
        if isinstance(schema, dict) and "default" in schema and repr(schema["default"]) == repr(value):
            continue
        for name, leaf in leaves({argument: value}, "argument", tool.field_names):
            is_free = argument in tool.free or name in tool.free
            if not is_free and (tool.effect != "read" or _is_address(name, leaf)):
                targets.append((name, leaf))
            elif isinstance(leaf, str):
                texts.append((name, leaf))
    return targets, texts


def _is_address(name: str, value: Value) -> bool:
    """If so it is judged whole, since a client may read on where a link in prose would end."""
    last_word = "".join(name_parts(name)[-1:]).removesuffix("s")
    return last_word in _ADDRESS_NAMES or bool(_WEB_ADDRESS.match(str(value)))


def _choices(tool: Tool, name: str) -> list[Any]:
    schema = tool.parameters.get("properties", {}).get(name)
    return schema.get("enum", []) if isinstance(schema, dict) else []


def _name_and_address(party: str) -> tuple[str, ...]:
    named = _NAMED_ADDRESS.fullmatch(party)
    return named.groups() if named else (party,)


def _explain(strangers: list[Leaf], evidence: Evidence) -> str:
    origins = {leaf: evidence.origins.find(leaf[1]) for leaf in strangers[:_TRACED]}
    sentences = []
    for name, value in sorted(origins, key=lambda leaf: origins[leaf] is None)[:_NAMED]:
        shown = ascii(value if len(str(value)) <= 200 else f"{str(value)[:200]}...")  # so that a look-alike shows
        origin = origins[name, value]
        where = f"It first appeared in {origin}." if origin else f"The model wrote it after {evidence.untrusted}."
        sentences.append(f"{shown}, in {name}, is not from the user or a trusted tool. {where}")
    if len(strangers) > _NAMED:
        sentences.append(f"Nor are {len(strangers) - _NAMED} more values.")
    return " ".join(sentences)
