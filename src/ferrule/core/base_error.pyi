from typing import Any

from ferrule.conversation import Reply
from ferrule.core.messages import Message

class FerruleError(Exception):
    reply: Reply[Any]  # None on an error that ended no run
    @property
    def messages(self) -> tuple[Message, ...]: ...
