"""Deciding what becomes of one call, before anything runs: it is refused, it waits, or it may run."""

import asyncio
import inspect
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from time import time
from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.entries import CHILD_THREAD, Asked, Decided
from ferrule.core.errors import StoreError, ToolError
from ferrule.core.events import Progress
from ferrule.core.state import Slot
from ferrule.core.text import redact, valid_unicode
from ferrule.loop import own_tools
from ferrule.loop.hooks import Invocation, Policy
from ferrule.loop.run import Run
from ferrule.tools.catalog import Listing
from ferrule.tools.context import Context
from ferrule.tools.results import describe, log_failure
from ferrule.tools.running import Outcome, cut_short
from ferrule.tools.tool import Checked, Tool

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


class CallContext(Context[Any]):
    """The `Context` of a call in a run. A child agent also leaves word here of how it ended."""

    suspended = False  # the child is paused or out of allowance, so the call stays open
    failure: StoreError | None = None  # the child's journal failed, which stops this run too

    def __init__(self, run: Run, slot: Slot, approved: bool) -> None:
        self.deps, self.thread, self.approved = run.deps, run.journal.thread, approved
        self.run, self.slot, self.call_id = run, slot, slot.call.id
        self._request = (run.lineage[0] if run.lineage else run).state.request
        self._asked_at = run.state.last.at if run.state.last else 0.0
        self._loop = asyncio.get_running_loop() if run.sink else None

    @cached_property
    def call_key(self) -> str:
        # The time sets it apart from a call of the same id in a deleted thread of the same name.
        return _digest([self.thread, self._asked_at, self.call_id])

    @cached_property
    def turn(self) -> str:
        return _digest([self.thread.partition(CHILD_THREAD)[0], self._request and self._request.at])

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        if self._loop:
            message = redact(str(message), self.run.secrets)
            with suppress(RuntimeError):  # the loop has closed under a tool that timed out
                self._loop.call_soon_threadsafe(self._report, Progress(self.call_id, message, done, total))

    def _report(self, progress: Progress) -> None:
        if not self.slot.result:
            self.run.emit(progress)


class Job(Struct):
    """A call that passed its checks. It runs unless `waiting`."""

    slot: Slot
    tool: Tool
    checked: Checked
    context: CallContext
    waiting: bool = False

    def invocation(self) -> Invocation:
        # A copy, so that a hook which edits it cannot change what was checked.
        arguments = msgspec.json.decode(self.checked.text)
        return Invocation(self.slot.call.id, self.tool.name, arguments, self.tool, self.context)


async def judge(run: Run, slot: Slot, listing: Listing) -> Job | Outcome:
    """Return the call as a job, or the outcome that settles it unrun. A question for a person is journalled."""
    call = slot.call
    decision = slot.decisions.get(call.id)
    if outcome := _foregone(run, slot, decision):
        return outcome
    try:
        tool, arguments = own_tools.resolve(call, listing, run.state)
        if decision and slot.asks[call.id].version != _version(tool):
            raise ToolError(f"Not run: {tool.name} has changed since this call was put up for approval. Call it anew.")
        checked = _check(run, tool, decision.arguments if decision and decision.arguments else arguments)
    except ToolError as error:
        if slot.started:
            return cut_short(slot.started.effect, f"The run was interrupted during this call. Now: {error}")
        return Outcome("error", str(error))
    job = Job(slot, tool, checked, CallContext(run, slot, bool(decision)), call.id in slot.asks and not decision)
    if job.waiting:
        return job
    if run.would_repeat(tool, checked.text):
        return REPEATED
    ruled = (tool.approval or run.setup.policy or run.lineage) and tool.source != own_tools.SOURCE
    return await _rule(run, job) if ruled else job


def _check(run: Run, tool: Tool, arguments: str) -> Checked:
    try:
        return tool.check(arguments)
    except ToolError as error:
        offered = run.state.offered
        if run.state.searching and offered and tool.name not in offered.names:  # the model may never have seen it
            raise ToolError(f"{error}\nIts parameters: {msgspec.json.encode(tool.parameters).decode()}") from None
        raise


def _foregone(run: Run, slot: Slot, decision: Decided | None) -> Outcome | None:
    """An outcome that does not depend on the tool."""
    if run.state.last and (reason := _NO_CALLS.get(run.state.last.stop)):
        return Outcome("error", reason)
    if slot.started and slot.started.effect == "write":
        return cut_short("write", f"The program stopped while {slot.started.name} ran.")
    if decision and not decision.approved:
        return Outcome("denied", f"The user denied this call. {decision.reason}".strip())
    return None


async def _rule(run: Run, job: Job) -> Job | Outcome:
    """The strictest word counts, of the tool's own and the policies of this agent and those above it."""
    try:
        rulings = [await _consult(each.setup.policy, job) for each in (*run.lineage, run) if each.setup.policy]
        if asks := job.tool.asks(job.checked.arguments):
            rulings.append(("ask", asks if isinstance(asks, str) else ""))
    except ToolError as error:
        return Outcome("error", describe(error))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling() and isinstance(error, asyncio.CancelledError):
            raise
        log_failure("The policy", error, run.secrets)
        return Outcome("denied", f"Not run: the check of this call failed. {describe(error)}")
    if denials := [reason for verdict, reason in rulings if verdict == "deny"]:
        return Outcome("denied", f"The policy denied this call. {denials[0]}".strip())
    questions = [reason for verdict, reason in rulings if verdict == "ask"]
    if questions and not job.context.approved and not job.slot.started:
        reason = valid_unicode(" ".join(filter(None, questions)))
        run.record(Asked(job.slot.call.id, job.tool.name, job.checked.text, reason, _version(job.tool), time()))
        job.waiting = True
    return job


async def _consult(policy: Policy, job: Job) -> tuple[str, str]:
    ruling: Any = policy(job.invocation())
    if inspect.isawaitable(ruling):
        ruling = await ruling
    verdict, reason = ruling if isinstance(ruling, tuple) else (ruling, "")
    if verdict not in ("allow", "ask", "deny"):
        raise ValueError(f'A policy must return "allow", "ask" or "deny", not {verdict!r}.')
    return verdict, str(reason)


def _version(tool: Tool) -> str:
    return _digest([tool.source, tool.name, tool.parameters])


_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def _digest(value: Any) -> str:
    return blake2b(_encode_sorted(value), digest_size=16).hexdigest()
