"""What a turn has spent, against its limits."""

from collections.abc import Iterable

from ferrule.core.limits import Limits
from ferrule.core.messages import Usage
from ferrule.models import prices


class Budget:
    """A child agent's spending counts against every budget above it."""

    def __init__(self, limits: Limits, parent: "Budget | None" = None) -> None:
        self.limits = limits
        self.parent = parent
        self.steps = 0
        self.tokens = 0
        self.cost = 0.0

    def chain(self) -> list["Budget"]:
        return [self, *self.parent.chain()] if self.parent else [self]

    def add(self, requests: Iterable[Usage], steps: int = 1) -> None:
        """Count finished requests. Pass `steps=0` for one that `take_step` has counted."""
        for usage in requests:
            for budget in self.chain():
                budget.steps += steps
                budget.tokens += usage.input_tokens + usage.output_tokens
                if budget.limits.cost is not None:
                    budget.cost += prices.required(usage)

    def take_step(self, model: str, provider: str) -> None:
        """Count a request before it is made, so that children side by side cannot overrun the limit."""
        for budget in self.chain():
            budget.steps += 1
            if budget.limits.cost is not None:
                prices.required(Usage(model=model, provider=provider))  # fail before any money is spent

    def reached(self) -> str | None:
        """The limit, here or above, that allows no further request."""
        limits = self.limits
        if limits.steps is not None and self.steps >= limits.steps:
            return f"the limit of {limits.steps:,} steps"
        if limits.tokens is not None and self.tokens >= limits.tokens:
            return f"the limit of {limits.tokens:,} tokens"
        if limits.cost is not None and self.cost >= limits.cost:
            return f"the cost limit of ${limits.cost:g}"
        return self.parent.reached() if self.parent else None
