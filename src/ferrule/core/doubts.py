"""The calls of a whole thread, child agents included, that may or may not have taken effect.

    "unreported"  --a run answers-->  "reported"  --the user speaks-->  "lifted"

A write is not repeated until its doubt is lifted: only then has a person been told, and spoken since. An
idempotent call may be repeated at any time, and keeps its key until one of its repeats succeeds.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ferrule.core.entries import Started

Stage = Literal["unreported", "reported", "lifted"]


class Doubts(Struct):
    attempts: dict[str, list[Started]] = {}  # by the tool's name; within a turn they only grow
    stages: dict[str, Stage] = {}  # by key, of those that are still in doubt
    lasting: set[str] = set()  # the keys that outlive their lifting
    unseen: set[str] = set()  # the keys that came into doubt after the model's latest message

    def add(self, attempts: Iterable[Started], *, succeeded: bool = False) -> None:
        """With `succeeded`, the calls did take effect, but no model that is still at work knows it."""
        for attempt in attempts:
            self.attempts.setdefault(attempt.name, []).append(attempt)
            self.stages[attempt.key] = "unreported"
            self.unseen.add(attempt.key)
            if attempt.effect == "idempotent" and not succeeded:
                self.lasting.add(attempt.key)

    def resolve(self, key: str) -> None:
        self.stages.pop(key, None)
        self.lasting.discard(key)

    def report(self, *, by_tool: bool = False) -> None:
        """A tool's answer cannot have told of the calls that ran beside it."""
        for key, stage in self.stages.items():
            if stage == "unreported" and not (by_tool and key in self.unseen):
                self.stages[key] = "reported"

    def lift(self) -> None:
        for key, stage in list(self.stages.items()):
            if stage == "reported" and key in self.lasting:
                self.stages[key] = "lifted"
            elif stage == "reported":
                del self.stages[key]
        for name, attempts in list(self.attempts.items()):
            self.attempts[name] = [attempt for attempt in attempts if attempt.key in self.stages]
