"""Choosing how to shrink a conversation: old results are cleared first, and then old turns are summarised.

Every compaction loses the provider's cache, so it waits until the window is nearly full and then frees much.
"""

from msgspec import Struct

from ferrule.core.messages import Assistant, ToolResult, User
from ferrule.core.shrink import cleared, survives
from ferrule.core.state import State
from ferrule.core.tokens import message_size
from ferrule.prompt.window import fixed_size, used

# Shares of the window.
_CLEARED_ENOUGH = 0.55
_RECENT = 0.2  # left as it is, though never less than the latest step
_WORTHWHILE = 0.1
_SHORTEST_CUT = 400  # characters of a result; below that, it is cleared


class CompactionPlan(Struct):
    count: int  # of the messages that shrink
    summarise: bool = False
    cut_to: int | None = None  # characters that each result keeps, where it is not cleared


class Compactor:
    """`overflowed` says that the provider refused the request, whatever the estimate says."""

    def __init__(self, state: State, window: int, overflowed: bool) -> None:
        self.state = state
        self.overflowed = overflowed
        self.size = fixed_size(state) + state.size
        self.room = self.size * window / max(used(state), window if overflowed else 1)  # the window in bytes

    def plan(self) -> CompactionPlan | None:
        """`None` if nothing would help. The latest step shrinks only if the request cannot fit with it."""
        if self._prompt_cannot_fit():
            return None
        latest = self._start_of_last(0)
        if self.overflowed and (plan := self._cut_dominant_results(latest)):
            return plan
        if plan := self._plan_for(self._start_of_last(_RECENT)) or self._plan_for(latest):
            return plan
        # What media cost is only a guess, so they are not taken away unseen unless the provider insists.
        has_media = any(isinstance(each, ToolResult) and each.media for each in self.state.messages[latest:])
        if self.overflowed or (self.size > self.room and not has_media):
            return self._cut_results(latest) or self._plan_for(len(self.state.messages))
        return None

    def full_summary(self) -> CompactionPlan | None:
        """Of all but the latest step. `None` unless that takes in some of the model's work."""
        count = self._start_of_last(0)
        has_work = any(isinstance(each, Assistant) for each in self.state.messages[:count])
        return CompactionPlan(count, summarise=True) if has_work else None

    def _prompt_cannot_fit(self) -> bool:
        """Then the conversation is not given up for its sake."""
        prompt = self.state.request
        return prompt is not None and message_size(prompt) > self.room

    def _cut_dominant_results(self, latest: int) -> CompactionPlan | None:
        """If the latest step is most of a request that overflowed, its text costs more than was thought."""
        is_dominant = sum(map(message_size, self.state.messages[latest:])) > 0.8 * self.size
        return self._cut_results(latest) if is_dominant else None

    def _cut_results(self, latest: int) -> CompactionPlan | None:
        """The model has not seen them yet, so it gets less of each before it gets none."""
        lengths = [len(each.text) for each in self.state.messages[latest:] if isinstance(each, ToolResult)]
        cut_to = max(lengths, default=0) // 3
        return CompactionPlan(len(self.state.messages), cut_to=cut_to) if cut_to >= _SHORTEST_CUT else None

    def _plan_for(self, count: int) -> CompactionPlan | None:
        old = [each for each in self.state.messages[:count] if each is not self.state.request and not survives(each)]
        before = sum(map(message_size, old))
        freed = before - sum(message_size(cleared(message)) for message in old)
        least = 1 if self.overflowed else self.room * _WORTHWHILE
        if freed >= least and self.size - freed <= self.room * _CLEARED_ENOUGH:
            return CompactionPlan(count)
        only_a_summary = len(old) == 1 and isinstance(old[0], User) and old[0].note
        if before - freed >= least and not only_a_summary:
            return CompactionPlan(count, summarise=True)
        return CompactionPlan(count) if freed >= least else None

    def _start_of_last(self, share: float) -> int:
        """Cut only before a user's or a model's message, so that a call, its reasoning and its result stay one."""
        messages, size, start = self.state.messages, 0, None
        for index in range(len(messages) - 1, 0, -1):
            size += message_size(messages[index])
            if start and size > self.room * share:
                break
            previous = messages[index - 1]
            continues = isinstance(previous, Assistant) and previous.stop == "pause"
            if isinstance(messages[index], User | Assistant) and not continues:
                start = index
        return start or 0
