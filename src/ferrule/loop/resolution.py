"""The pipeline's first two steps: binding a call to one tool, and checking its arguments. Nothing runs here."""

from contextlib import suppress
from time import time

import msgspec

from ferrule.core import planner
from ferrule.core.entries import Asked, Resolved, Supplied, tool_id
from ferrule.core.errors import CallNotReady, ToolError
from ferrule.core.messages import Call
from ferrule.core.outcome import Outcome, cut_short
from ferrule.core.state import CallState, open_calls
from ferrule.loop.job import Job
from ferrule.loop.middleware import Middleware, hooks
from ferrule.loop.outside_results import supplied_outcome
from ferrule.loop.run import Run
from ferrule.tools.tool import Checked, Tool


def resolve(run: Run, call: CallState, given: Tool | None = None) -> Job | Outcome | None:
    """Return the call as a job, or the outcome that ends it unrun, or `None` if it must wait for its toolset.

    Code that makes a call has the tool at hand, as `given`. Raises `CallNotReady`.
    """
    if outcome := planner.plan_call(run.state, call):
        return outcome
    if call.decision and call.decision.result:
        _require_deps(run, call)
        return _with_outside_result(run, call, call.decision.result, given)
    try:
        tool, arguments = _bind(run, call, given)
        if outcome := planner.plan_rerun(call, tool.effect):
            return outcome
        if call.inner and not call.inner.agent:  # the tool itself may need them on its way back to the approved call
            for _, inner in open_calls(call.inner):
                if inner.decision and inner.decision.approved and not inner.running:
                    _require_deps(run, inner)
        if call.decision:
            _check_approval(run, call, tool)
            arguments = planner.approved_arguments(call)[0] or arguments
        return Job(run, call, tool, _check(run, tool, arguments))
    except ToolError as error:
        return _unresolved(run, call, error)


def _with_outside_result(run: Run, call: CallState, result: Supplied, given: Tool | None) -> Job | Outcome:
    """The call has happened, so its result counts even if its tool has gone. It is a job only for middleware's sake."""
    if hooks(run.setup.middleware, Middleware.on_call):
        with suppress(ToolError):
            tool, arguments = _bind(run, call, given)
            return Job(run, call, tool, tool.check(arguments))
    return supplied_outcome(call, result)


def _bind(run: Run, call: CallState, given: Tool | None) -> tuple[Tool, str]:
    """A call that the journal has bound to a tool runs with that one or with none, whatever its name means now."""
    tool, arguments = given, call.call.arguments
    if not (binding := call.binding):
        if not tool:
            tool, arguments = look_up(run, call.call)
            _note_binding(run, call, tool, arguments)
        return tool, arguments
    identity = tool_id(binding)
    if not given and (identity.source or identity.origin):
        tool = run.tools.visible.with_identity(identity)
    tool = tool or look_up(run, call.call)[0]
    # Format 1 left a waiting call's source to its version, and gave Ferrule's own tools a source.
    if not (identity.matches(tool.identity) or tool.builtin or _is_format_1_version(binding, tool)):
        raise ToolError(f"Not run: {binding.name} is no longer the tool that this call was made for. Call it anew.")
    return tool, (call.resolved or (call.attempts[0] if call.attempts else binding)).arguments


def look_up(run: Run, call: Call) -> tuple[Tool, str]:
    """The tool that a model's call names, and its raw arguments. Raises `ToolError`."""
    if tool := run.tools.visible.tools.get(call.name):
        return tool, call.arguments
    from ferrule.loop.builtin_tools import look_up_unlisted

    return look_up_unlisted(run, call)


def _note_binding(run: Run, call: CallState, tool: Tool, arguments: str) -> None:
    """A call that is alone in its batch is saved together with its `Started`, which says the same."""
    may_be_left = len(run.state.batch) > 1 or run.path
    if tool.name != call.call.name or (tool.origin and may_be_left):
        run.record(Resolved(call.call.id, tool.name, arguments, tool.source, tool.origin, time()))


def _check_approval(run: Run, call: CallState, tool: Tool) -> None:
    asked = call.questions[-1].asked
    if asked.version != tool.version and not _is_format_1_version(asked, tool):
        raise ToolError(f"Not run: {tool.name} has changed since this call was put up for approval. Call it anew.")
    setups = [each.setup for each in (*run.lineage, run)]
    if tool.takes_context or any(setup.policies or setup.middleware for setup in setups):
        _require_deps(run, call)


def _lacks_deps(run: Run, call: CallState) -> bool:
    return call.questions[-1].asked.had_deps and run.deps is None


def _require_deps(run: Run, call: CallState) -> None:
    if _lacks_deps(run, call):
        raise CallNotReady(
            f"The call of {call.name} still waits: it was made with deps, which are never stored. "
            "Resume with deps=… as well."
        )


def _is_format_1_version(entry: object, tool: Tool) -> bool:
    if not isinstance(entry, Asked) or entry.source or entry.origin:
        return False
    from ferrule.core.format1 import tool_version

    return entry.version == tool_version(tool.identity, tool.parameters)


def _check(run: Run, tool: Tool, arguments: str) -> Checked:
    try:
        return tool.check(arguments)
    except ToolError as error:
        offered = run.state.offered
        if run.state.searching and offered and tool.name not in offered.names:  # the model may never have seen it
            raise ToolError(f"{error}\nIts parameters: {msgspec.json.encode(tool.parameters).decode()}") from None
        raise


def _unresolved(run: Run, call: CallState, error: ToolError) -> Outcome | None:
    if call.is_outside:  # whoever has it may yet answer
        return None
    if call.running:
        return cut_short(planner.effect_so_far(call), f"The run was interrupted during this call. Now: {error}")
    if call.questions and not call.in_doubt and call.by_model:
        identity = tool_id(call.questions[-1].asked)
        if not run.tools.visible.with_identity(identity) and _lacks_deps(run, call):  # they may be what enables it
            if call.waiting:
                return None
            _require_deps(run, call)
        missing = not run.tools.listing.with_identity(identity)
        if missing and (why := run.setup.registry.why_down(identity, run.tools.listing)):
            if call.waiting:
                return None
            raise CallNotReady(f"The call of {identity.name} still waits, since {why}")
    return Outcome("error", str(error))
