"""The bounds on a run."""

from dataclasses import dataclass, fields

from ferrule.core.errors import ConfigError


@dataclass(frozen=True)
class Limits:
    """Bounds on one turn, child agents included. `None` lifts a bound.

    Reaching `steps`, `tokens`, `cost` or `seconds` ends the run with the status "limit", and resuming it
    grants the same allowance again.
    """

    steps: int | None = 100  # model requests
    tokens: int | None = None  # input and output, over all requests
    cost: float | None = None  # US dollars
    seconds: float | None = None  # waiting for an approval does not count
    result_size: int = 30_000  # characters of one result that the model sees
    parallel: int = 64  # calls of one batch that run at once
    depth: int = 5  # child agents within child agents
    corrections: int = 2  # times that the model is asked to mend its answer

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.name in ("steps", "tokens", "cost", "seconds"):
                continue
            _check(field.name, value)


def _check(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ConfigError(f"Limits.{name} must be a positive number, not {value!r}.")
    may_be_zero = name in ("depth", "corrections")
    if not (value > 0 or (may_be_zero and value == 0)):
        raise ConfigError(f"Limits.{name} must be a positive number, not {value!r}.")
    if name not in ("cost", "seconds") and not isinstance(value, int):
        raise ConfigError(f"Limits.{name} must be an int, not the float {value!r}.")
