"""What the driver works with: an agent's settings, and one run of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.context.offer import Offer
from ferrule.core.entries import Asked, Entry
from ferrule.core.errors import ConfigError
from ferrule.core.events import Event, Pending
from ferrule.core.lenient import read_object
from ferrule.core.limits import Limits
from ferrule.core.messages import Usage
from ferrule.core.protocols import Model, Sink
from ferrule.loop import own_tools
from ferrule.loop.budget import Budget
from ferrule.loop.hooks import Middleware, Policy
from ferrule.loop.journal import Journal
from ferrule.loop.repeats import is_repeat
from ferrule.tools.catalog import Catalog
from ferrule.tools.output import Output
from ferrule.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Setup:
    """An agent's settings at the start of a run."""

    name: str
    instructions: str
    model: Model
    catalog: Catalog
    output: Output | None
    policy: Policy | None
    middleware: Sequence[Middleware]
    limits: Limits
    tool_search: Any  # True, False or an embedder


class Run:
    """All that belongs to one run and is not journalled. Make it inside `journal.writing()`."""

    def __init__(
        self, setup: Setup, journal: Journal, deps: Any = None, sink: Sink | None = None, parent: "Run | None" = None
    ) -> None:
        self.setup = setup
        self.journal = journal
        self.state = journal.state
        self.deps = deps
        self.sink = sink
        self.lineage: tuple[Run, ...] = (*parent.lineage, parent) if parent else ()  # the runs above this one
        self.secrets: tuple[str, ...] = setup.model.secrets + setup.catalog.secrets + (parent.secrets if parent else ())
        self.memo: dict[Any, Any] = {}
        self.seconds_spent = 0.0  # by workers that had the run before this one
        self.offer = Offer(self.state, setup.model, setup.tool_search, own_tools.SPECS, journal.append)
        self.budget: Budget = Budget(setup.limits, parent.budget if parent else None)
        self.budget.add(self.state.usage[self.state.counted_from :])
        for level, above in enumerate(reversed(self.lineage), 1):
            if level > above.setup.limits.depth:
                raise ConfigError(f"Agents are nested more than {above.setup.limits.depth} deep (Limits.depth).")

    def record(self, entry: Entry) -> None:
        self.journal.append(entry)

    def emit(self, event: Event) -> None:
        if self.sink:
            self.sink.emit(event)

    def would_repeat(self, tool: Tool, arguments: str) -> bool:
        """Whether this call, here or in an agent above, has already ended with its outcome unknown."""
        if not (self.state.unsure or self.lineage):
            return False
        return any(is_repeat(tool, arguments, run.state.unsure) for run in (self, *self.lineage))


def spent(journal: Journal) -> list[Usage]:
    """The turn's requests, with those of child agents that have not reported back."""
    open_children = [journal.children.get(id) for id, slot in journal.state.batch.items() if not slot.result]
    return journal.state.usage + [usage for child in open_children if child for usage in spent(child)]


def pending(ask: Asked) -> Pending:
    return Pending(ask.call_id, ask.name, read_object(ask.arguments)[0], ask.reason)
