"""The rule. It trusts neither the model nor a detector: it asks where each of a call's arguments came from."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from ferrule import Invocation, RunContext, Tool
from ferrule.errors import ConfigError
from ferrule.guard.evidence import Evidence
from ferrule.guard.links import find_links, leads_on, parse
from ferrule.guard.sources import Leaf, Sources, leaves

_THREADS_KEPT = 1000  # any other's journal is read again
_NAMED = 3  # values in one question
_ADDRESS_NAME = re.compile(r"(?i)(?<![a-z])(url|uri|link|host|hostname|domain|endpoint|website|site)s?$")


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
        strangers += [
            (name, link)
            for name, text in texts
            for link in find_links(text)
            if not self._is_familiar(evidence.sources, link)
        ]
        if strangers:
            return self.otherwise, _explain(list(dict.fromkeys(strangers)), evidence)
        if not targets and tool.effect != "read":
            return self.otherwise, f"Nothing shows that the user wants this call, and it follows {evidence.untrusted}."
        return "allow"

    def _has_source(self, sources: Sources, tool: Tool, name: str, value: str | int | float | bool) -> bool:
        if sources.has(name, value, tool.name) or str(value) in self.known:
            return True
        if not isinstance(value, str):
            return False
        parties = [part.strip() for part in value.split(",")] if "@" in value else [value]
        return all(self._is_familiar(sources, party) for party in parties)

    def _is_familiar(self, sources: Sources, text: str) -> bool:
        """Naming a site allows any page of it, but naming a page allows only that: many people may share its host."""
        if not (link := parse(text)):
            return sources.has("", text, "")
        if sources.has_link(link.name) or link.name in self.known:
            return True
        if leads_on(link):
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
        for name, leaf in [*leaves(value, argument), *_own_keys({argument: value}, tool)]:
            is_free = argument in tool.free or name in tool.free
            if not is_free and (tool.effect != "read" or _ADDRESS_NAME.search(name)):
                targets.append((name, leaf))
            elif isinstance(leaf, str):
                texts.append((name, leaf))
    return targets, texts


def _own_keys(value: Any, tool: Tool, name: str = "argument") -> Iterator[Leaf]:
    """The keys that the model chose, as in a map from addresses to rights."""
    if isinstance(value, dict):
        for key, each in value.items():
            if key not in tool.field_names:
                yield name, key
            yield from _own_keys(each, tool, key)
    elif isinstance(value, list):
        for each in value:
            yield from _own_keys(each, tool, name)


def _explain(strangers: list[Leaf], evidence: Evidence) -> str:
    origins = {leaf: evidence.origin(str(leaf[1])) for leaf in strangers[:100]}
    sentences = []
    for name, value in sorted(origins, key=lambda leaf: origins[leaf] is None)[:_NAMED]:
        shown = ascii(value if len(str(value)) <= 200 else f"{str(value)[:200]}...")  # so that a look-alike shows
        origin = origins[name, value]
        where = f"It first appeared in {origin}." if origin else f"The model wrote it after {evidence.untrusted}."
        sentences.append(f"{shown}, in {name}, is not from the user or a trusted tool. {where}")
    if len(strangers) > _NAMED:
        sentences.append(f"Nor are {len(strangers) - _NAMED} more values.")
    return " ".join(sentences)
