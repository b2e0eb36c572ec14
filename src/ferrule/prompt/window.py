"""The model's context: how large it is, and how full."""

from ferrule.core.protocols import Model
from ferrule.core.state import State

DEFAULT_WINDOW = 128_000  # tokens
FULL = 0.8  # the share of the window at which room is made
_SMALLEST_GUESS = 4096
_MOST_BYTES_PER_TOKEN = 8  # a lower count is of something else, such as only the part that was not cached


def window(model: Model, state: State) -> int:
    """The model's own figure, unless an overflow has shown a smaller one."""
    stated = model.context_window or DEFAULT_WINDOW
    return min(stated, state.windows.get(model.name, stated)) if state.windows else stated


def is_nearly_full(model: Model, state: State) -> bool:
    return used(state) > window(model, state) * FULL


def corrected(model: Model, state: State, named: int | None) -> int:
    """The window after an overflow, in which the provider may have named it."""
    return min(window(model, state), named or max(int(used(state) * 0.9), _SMALLEST_GUESS))


def fixed_size(state: State) -> int:
    """The bytes that every request starts with."""
    return state.offered.tools_size + state.offered.instructions_size if state.offered else 0


def used(state: State) -> float:
    """The tokens of the next request: the provider's last count and what has come since, else an estimate."""
    counted, size_then = state.counted
    fixed = fixed_size(state)
    is_plausible = counted * _MOST_BYTES_PER_TOKEN > fixed + size_then
    if is_plausible or (counted and state.has_media):  # whose size is only a guess
        return counted + (state.size - size_then) / min(state.bytes_per_token, 3)
    return (fixed + state.size) / state.bytes_per_token
