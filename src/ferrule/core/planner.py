"""Every decision that the promises rest on, as functions of the state. They do no I/O and read no clock.

`plan` says what a run does next. The rest decide about one call: whether it may go on after a crash, whether it
would repeat one in doubt, when its turn comes, and what it is told if the run stops. The loop only carries them out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ferrule.core.doubts import Doubts
from ferrule.core.entries import Effect, Ending, Path, Started
from ferrule.core.errors import (
    REFUSING_STATUSES,
    AnswerError,
    ContentRejected,
    ContextOverflow,
    CutOff,
    InvalidOutput,
    ProviderError,
    Refusal,
    RequestTooLarge,
    StoreError,
    ToolError,
)
from ferrule.core.limits import Limits
from ferrule.core.messages import Assistant, Usage
from ferrule.core.outcome import Outcome, cut_short
from ferrule.core.state import CallState, State, open_calls
from ferrule.core.text import clip
from ferrule.core.usage import cost_of

ReadOutput = Callable[[str], Any]  # raises `ToolError` if the text is no value of the agent's output type

REPEATED = Outcome(
    "denied",
    "Not run: an earlier call with the same arguments may already have taken effect, and running it again could "
    "do so twice. Check in another way whether it did, or tell the user.",
)
_NO_CALLS = {
    "cut": "Not run: your message was cut off at the token limit, so the call may be incomplete. Send less at once.",
    "refused": "Not run: the message that held this call was refused.",
    "invalid": "Not run: the provider rejected the message that held this call as malformed. Write it again.",
}


class Scope(Struct):
    """A run's state and the limits on it. A child agent is bound by its own scope and by each one above it."""

    state: State
    limits: Limits
    in_flight: int = 0  # requests here and below that the journal does not know of yet


class Generate(Struct, frozen=True):
    """Ask the model."""


class Execute(Struct, frozen=True):
    """Take these calls through the pipeline, as far as approvals allow."""

    calls: list[CallState]


class Correct(Struct, frozen=True):
    """Tell the model what is wrong with its answer."""

    note: str


class Fail(Struct, frozen=True):
    """Give up on the answer."""

    error: AnswerError


class Stop(Struct, frozen=True):
    """End the run."""

    status: Ending
    detail: str = ""


Step = Generate | Execute | Correct | Fail | Stop


def plan(scopes: Sequence[Scope], read_output: ReadOutput | None = None, *, executed: bool = False) -> Step:
    """The next step of the last of `scopes`. `executed` says that the step before was `Execute`."""
    state = scopes[-1].state
    if state.batch:
        if executed or (state.finished and state.finished.status == "paused"):
            return plan_suspension(scopes)
        return Execute([call for call in state.batch.values() if not call.result])
    if state.final:
        return Stop("done")
    if state.last and state.last.stop != "pause":
        return _plan_answer(state, state.last, scopes[-1].limits, read_output)
    if limit := limit_reached(scopes):
        return Stop("limit", limit)
    return Generate()


def plan_suspension(scopes: Sequence[Scope]) -> Stop:
    """The ending of a run whose open calls can go no further: they wait for a person, or for more allowance."""
    if any(call.waiting for _, call in open_calls(scopes[-1].state)):
        return Stop("paused")
    return Stop("limit", limit_reached(scopes) or "the limit of a child agent")


def limit_reached(scopes: Sequence[Scope], unsaved: Sequence[Usage] = ()) -> str | None:
    """The limit that allows no further request. `unsaved` are finished requests that count as in flight."""
    tokens = sum(usage.input_tokens + usage.output_tokens for usage in unsaved) if unsaved else 0
    for scope in reversed(scopes):
        limits, spent = scope.limits, scope.state.spent
        if limits.steps is not None and spent.steps + scope.in_flight >= limits.steps:
            return f"the limit of {limits.steps:,} steps"
        if limits.tokens is not None and spent.tokens + tokens >= limits.tokens:
            return f"the limit of {limits.tokens:,} tokens"
        if limits.cost is not None and sum(map(cost_of, (*spent.requests, *unsaved))) >= limits.cost:
            return f"the cost limit of ${limits.cost:g}"
    return None


def _plan_answer(state: State, answer: Assistant, limits: Limits, read_output: ReadOutput | None) -> Step:
    was_accepted = state.finished and state.finished.status == "done"
    if was_accepted or not (fault := _fault(answer, read_output)):
        return Stop("done")
    return _plan_fault(state, limits, *fault)


def plan_failed_check(state: State, limits: Limits, why: str) -> Correct | Fail:
    """What follows when the agent's `check` has turned the answer down."""
    message = f"The answer failed its check, also after the model was told why:\n{why}"
    error = InvalidOutput(message, state.last.text if state.last else "")
    return _plan_fault(state, limits, error, f"Your answer cannot be accepted:\n{why}\nMend that and answer again.")


def _plan_fault(state: State, limits: Limits, error: AnswerError, note: str) -> Correct | Fail:
    if state.finished and state.finished.status == "failed":  # the user has seen the error and asked to go on
        return Correct(note)
    is_malformed = state.last and state.last.stop == "invalid"
    told = state.malformed - 1 if is_malformed else state.corrections
    if isinstance(error, InvalidOutput) and told < limits.corrections:
        return Correct(note)
    return Fail(error)


def _fault(answer: Assistant, read_output: ReadOutput | None) -> tuple[AnswerError, str] | None:
    """What is wrong with an answer: as an error for the user, and as a note for the model."""
    if answer.stop == "cut":
        message = "The answer was cut off at a token limit. Raise max_tokens, or ask for less."
        return CutOff(message, answer.text), "Your answer was cut off. Give it again, whole and shorter."
    if answer.stop == "refused":
        message = f"The model declined to answer: {answer.detail or 'no reason given'}. Reword it or try another model."
        return Refusal(message, answer.text), "Your answer was withheld. Answer in a way that you can."
    if answer.stop == "invalid":
        message = f"The model's output was malformed, also after it was told so: {answer.detail}\n{answer.cure}"
        note = f"Your last message was malformed. Try again.\n{answer.detail}"
        return InvalidOutput(message.rstrip(), answer.text), note
    if read_output:
        try:
            read_output(answer.text)
        except ToolError as error:
            message = f"The answer does not fit the output type, also after the model was told so:\n{error}"
            note = f"Your answer does not fit the schema:\n{error}\nAnswer again, with the JSON alone."
            return InvalidOutput(message, answer.text), note
    return None


def plan_withdrawal(state: State, error: BaseException, was_sent: bool) -> bool:
    """Whether a run that stops with this error takes its prompt back, so that no later turn sends it.

    It does if no model has answered the prompt, and the prompt itself may be what was stopped.
    """
    if state.nested or not state.awaits_first_answer or isinstance(error, StoreError):
        return False
    if isinstance(error, ProviderError):
        is_about_content = isinstance(error, ContextOverflow | RequestTooLarge | ContentRejected)
        return is_about_content or error.status in REFUSING_STATUSES
    return isinstance(error, Exception) or not was_sent


def plan_recovery(state: State) -> list[tuple[Path, CallState]]:
    """When a run begins, the calls that a dead one left running. All are in doubt before any other may start."""
    running = ((path, call) for path, call in open_calls(state) if call.running)
    return [(path, call) for path, call in running if call.attempts[-1].effect in ("idempotent", "write")]


def plan_call(state: State, call: CallState) -> Outcome | None:
    """The outcome of a call that must not run, whichever tool it means."""
    if state.last and (reason := _NO_CALLS.get(state.last.stop)):
        return Outcome("error", reason)
    if call.in_doubt and call.attempts[-1].effect == "write":
        return _interrupted(call)
    if (decision := call.decision) and not decision.approved:
        return Outcome("denied", f"The user denied this call. {decision.reason}".strip())
    return None


def plan_rerun(call: CallState, effect: Effect) -> Outcome | None:
    """A call that had begun goes on only if both its journalled effect and its tool's present one allow it."""
    if not (call.running or call.in_doubt):
        return None
    before = call.attempts[-1].effect
    if effect == "write" or (effect == "composite") != (before == "composite"):
        return _interrupted(call)
    return None


def _interrupted(call: CallState) -> Outcome:
    return cut_short("write", f"The program stopped while {call.name} ran.")


def approved_arguments(call: CallState) -> tuple[str | None, str | None]:
    """What a person has approved: the arguments that go into the middleware, and those that came out, if any."""
    given = rewritten = None
    for question in call.questions:
        if question.decision and question.decision.arguments:
            given, rewritten = question.decision.arguments, None
        elif question.rewritten or question.asked.kind == "result":
            rewritten = question.asked.arguments
        else:
            given = question.asked.arguments
    return given, rewritten


def plan_repeat(effect: Effect, same: Iterable[Started], doubts: Doubts) -> Outcome | None:
    """The denial of a call, if one of the earlier attempts that are the `same` must not be repeated."""
    for earlier in same:
        is_open = doubts.stages.get(earlier.key) in ("unreported", "reported")
        if is_open and not {effect, earlier.effect} <= {"read", "idempotent"}:
            return REPEATED
    return None


def plan_key(root: State, state: State, call: CallState, same: Iterable[Started]) -> str | None:
    """The key that an idempotent call takes over from an earlier attempt in doubt, if it repeats one."""
    keys = []
    for earlier in same:
        # One that was made together with this call is a second call, which nobody knew to be in doubt.
        is_neighbour = earlier.call_id in state.batch and earlier.at >= call.made_at
        if earlier.key in state.doubts.stages and not is_neighbour:
            keys.append(earlier.key)
    if not keys or (call.started and (call.in_doubt or call.started.key in keys)):
        return None
    # Two calls that were in doubt side by side each get their own key back.
    in_use = {other.attempts[-1].key for _, other in open_calls(root) if other.running} if len(set(keys)) > 1 else ()
    return next((key for key in keys if key not in in_use), keys[0])


def plan_result(call: CallState, outcome: Outcome) -> Outcome:
    """No refusal or failure may tell the model that nothing happened, if an earlier attempt may have done it."""
    if call.inner and outcome.status != "ok":
        return _with_work_done(call.inner, outcome)
    if outcome.status in ("ok", "unknown") or call.running or not call.in_doubt:
        return outcome
    return cut_short(call.attempts[-1].effect, f"An earlier attempt at this call was cut off. Now: {outcome.text}")


def _with_work_done(inner: State, outcome: Outcome) -> Outcome:
    names = dict.fromkeys(result.name for result in inner.results.values() if result.status == "ok")
    if inner.effects and not inner.agent:
        done = f"\n{_list_of_effects(inner)}"
    elif names and inner.agent:
        done = f" Its calls of {', '.join(names)} had already succeeded."
    else:
        return outcome
    status = "error" if outcome.status == "denied" and inner.effects else outcome.status
    return replace(outcome, status=status, text=outcome.text + done)


def _list_of_effects(inner: State) -> str:
    """Whoever does the rest of the work must know exactly which part is done."""
    done: list[str] = []
    in_doubt: list[str] = []
    for attempt in {attempt.key: attempt for attempt in inner.effects}.values():
        result = inner.results.get(attempt.call_id)  # none, if it was made further down
        is_known = result.status == "ok" if result else attempt.key not in inner.doubts.stages
        (done if is_known else in_doubt).append(f"\n- {attempt.name} {clip(attempt.arguments, 200)}")
    lists = {
        "These calls may have taken effect. Check them, and do not repeat them:": in_doubt,
        "These calls had already succeeded. Do not repeat them:": done,
    }
    return "\n".join(heading + "".join(calls) for heading, calls in lists.items() if calls)


def plan_close(call: CallState, why: str) -> Outcome:
    """The outcome of a call that is still open when its run is given up."""
    if call.decision and (result := call.decision.result):
        return Outcome(result.status, result.text, result.media, internal=result.internal)
    if call.running or call.in_doubt or call.inner or (call.is_outside and call.waiting):
        return cut_short(effect_so_far(call), f"{call.name} did not finish: {why}.", "cancelled")
    return Outcome("cancelled", f"Not run: {why}.")


def effect_so_far(call: CallState) -> str:
    """A composite call counts as a read until a call under it has done more."""
    if not call.inner:
        return call.attempts[-1].effect
    begun = (inner for inner in call.inner.batch.values() if inner.attempts and not inner.result)
    return "write" if call.inner.effects or any(effect_so_far(inner) != "read" for inner in begun) else "read"


class Order(Struct, frozen=True):
    """What a call may overlap."""

    exclusive: bool = False  # no other call
    queue: str = ""  # no call with the same queue, unless both are `read_only`
    read_only: bool = False


# Calls by their index. A stage's lanes run side by side, a lane's groups in turn, and a group's calls side by side.
Group = list[int]
Lane = list[Group]
Stage = list[Lane]


def plan_stages(orders: Sequence[Order]) -> list[Stage]:
    """The order of a batch. Stages run in turn, and an exclusive call is a stage of its own."""
    stages: list[Stage] = []
    queues: dict[str, Lane] = {}
    for index, order in enumerate(orders):
        if not index or order.exclusive or orders[index - 1].exclusive:
            stages.append([])
            queues = {}
        lane = queues.get(order.queue)
        if lane is None:
            stages[-1].append([[index]])
            if order.queue:
                queues[order.queue] = stages[-1][-1]
        elif order.read_only and orders[lane[-1][-1]].read_only:
            lane[-1].append(index)
        else:
            lane.append([index])
    return stages
