"""What passes between a run and the other processes that share its store."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeGuard

from msgspec import Struct

from ferrule.core.entries import Ending
from ferrule.core.protocols import Claim, Store


class Signal(Struct, frozen=True, omit_defaults=True):
    """A message to a thread's writer. The user's words wait for any writer; the rest are for the present one."""

    kind: Literal["steer", "cancel", "watch"]
    id: str
    text: str = ""


class Head(Struct, frozen=True):
    """How a thread stands. It changes whenever a watcher has something to do."""

    length: int = 0
    owner: str | None = None
    ending: Ending | None = None
    writer: str | None = None  # who holds it, if anyone does
    drafts: int = 0  # how many its writers have saved
    is_cancelled: bool = False  # its latest writer was told to stop


class SignalClaim(Claim, Protocol):
    def listen(self, receive: Callable[[Sequence[Signal]], None]) -> None:
        """Have `receive` called with the waiting signals: now, within each append, and soon after one is sent.

        It is called from any thread, and may get a signal many times. Words stop waiting once they are appended.
        """

    async def save_draft(self, body: str) -> None:
        """Show other processes what is not in the journal yet. It goes when the claim does."""


class SignalStore(Store, Protocol):
    """A store whose runs can be watched, steered and cancelled from any process. Its claims are `SignalClaim`s."""

    async def signal(self, thread: str, owner: str | None, signal: Signal) -> bool:
        """False if the thread is not that owner's, or has no run that could take the signal."""

    async def head(self, thread: str, *, unless: Head | None = None) -> Head:
        """With `unless`, wait until it is another."""

    async def draft(self, thread: str) -> str | None:
        """What its writer last passed to `save_draft`."""


def has_signals(store: Store | None) -> TypeGuard[SignalStore]:
    return hasattr(store, "signal")
