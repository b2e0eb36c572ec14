"""Taking a server's question from the home loop to the caller whose call raised it."""

import asyncio
from contextvars import Context
from typing import Any

from mcp import types

from ferrule.core.errors import ToolError
from ferrule.mcp.client.transport import Attempt, current_attempt
from ferrule.mcp.elicitation import Question, consult, no_fields
from ferrule.mcp.home import run_on
from ferrule.mcp.reports import report
from ferrule.tools.serialization import describe


async def answer(server: str, attempts: list[Attempt], context: Any, params: Any) -> Any:
    """The SDK's elicitation callback. `attempts` are the calls under way."""
    suspects = [known] if (known := current_attempt.get()) else attempts
    if not suspects or not (attempt := suspects[-1]).answerer:
        return types.ElicitResult(action="cancel")
    attempt.taken = True
    url = getattr(params, "url", "")
    question = Question(server, params.message, no_fields() if url else params.requested_schema, url)
    # A handshake-era question over stdio names no call, and another caller's context must not answer it.
    variables = attempt.context.copy() if len(suspects) == 1 else Context()
    asking = asyncio.create_task(run_on(attempt.loop, consult(attempt.answerer, question)), context=variables)
    if len(suspects) == 1:
        attempt.questions.append(asking)
    try:
        await asyncio.wait([asking])  # its cancellation must not reach the SDK, which would close the connection
    finally:
        asking.cancel()
    if asking.cancelled():
        return types.ElicitResult(action="cancel")
    if error := asking.exception():
        report(f"A question from the MCP server {server} got no answer. {describe(error)}")
        reason = str(error) if isinstance(error, ToolError) else "The user could not be asked."
        return types.ErrorData(code=types.INTERNAL_ERROR, message=reason)
    given = asking.result()
    return types.ElicitResult(action="decline" if given is None else "accept", content=None if url else given)
