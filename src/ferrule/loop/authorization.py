"""The pipeline's third step: whether a call may run with these very arguments.

It may not if it would repeat a write in doubt. Otherwise the strictest ruling counts, of the tool's `approval` and
the policies of this agent and of those above it.
"""

import asyncio
from typing import Any

from ferrule._runtime.futures import awaited
from ferrule._runtime.logs import FOR_TOOL_AUTHOR, log
from ferrule.core import planner
from ferrule.core.entries import Asked
from ferrule.core.errors import Abort, ToolError
from ferrule.core.outcome import Outcome
from ferrule.core.text import valid_unicode
from ferrule.loop.job import Job
from ferrule.loop.middleware import Invocation, Policy, Verdict
from ferrule.tools.serialization import describe, log_failure
from ferrule.tools.tool import Checked


def deny_repeat(job: Job, checked: Checked) -> Outcome | None:
    """The denial of a call that would repeat a write in doubt."""
    doubts, tool = job.run.state.doubts, job.tool
    if not doubts.stages or tool.effect == "read":
        return None
    if refusal := planner.plan_repeat(tool.effect, job.run.retry_guard.same_as(tool, checked.text), doubts):
        log.warning(
            "%s was not run again, since an earlier call with the same arguments may have taken effect. If it "
            'changes nothing, declare it with effect="read"; if repeating it does no harm, effect="idempotent".',
            tool.name,
            extra=FOR_TOOL_AUTHOR,
        )
    return refusal


async def authorize(job: Job, checked: Checked, *, approved: bool) -> Outcome | Asked | None:
    """A refusal, or the question that a person must answer first, or `None` if the call may run."""
    run, tool = job.run, job.tool
    if refusal := deny_repeat(job, checked):
        return refusal
    if tool.builtin or not (tool.approval or run.setup.policies or run.lineage):
        return None
    try:
        rulings = await _rulings(job, checked)
    except Abort:
        raise
    except ToolError as error:
        return Outcome("error", describe(error))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling() and isinstance(error, asyncio.CancelledError):
            raise
        log_failure("The policy", error, run.secrets)
        return Outcome("denied", f"Not run: the check of this call failed. {describe(error)}", internal=True)
    if denials := [reason for verdict, reason in rulings if verdict == "deny"]:
        return Outcome("denied", f"The policy denied this call. {denials[0]}".strip())
    questions = [reason for verdict, reason in rulings if verdict == "ask"]
    if approved or not questions:
        return None
    return job.question(checked, valid_unicode(_said_once(questions)))


def _said_once(reasons: list[str]) -> str:
    """Two guards give the same reason, and a policy that asks a guard quotes it."""
    distinct = dict.fromkeys(filter(None, reasons))
    return " ".join(each for each in distinct if not any(other.endswith(f" {each}") for other in distinct))


async def _rulings(job: Job, checked: Checked) -> list[tuple[Verdict, str]]:
    policies = {id(policy): policy for run in (*job.run.lineage, job.run) for policy in run.setup.policies}
    rulings = [await _consult(policy, job.invocation(checked)) for policy in policies.values()]
    if asks := job.tool.asks(job.invocation(checked).arguments):
        rulings.append(("ask", asks if isinstance(asks, str) else ""))
    return rulings


async def _consult(policy: Policy, call: Invocation) -> tuple[Verdict, str]:
    ruling: Any = await awaited(policy(call))
    verdict, reason = ruling if isinstance(ruling, tuple) else (ruling, "")
    if verdict not in ("allow", "ask", "deny"):
        raise ValueError(f'A policy must return "allow", "ask" or "deny", not {verdict!r}.')
    return verdict, str(reason)
