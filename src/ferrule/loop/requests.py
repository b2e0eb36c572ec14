"""Putting one request together, and sending it through the middleware."""

from time import time

from msgspec.structs import replace

from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request
from ferrule.core.text import valid_unicode
from ferrule.loop.middleware import Middleware, hooks
from ferrule.loop.run import Run


async def build_request(run: Run) -> Request:
    """The choice of its tools is journalled."""
    setup = run.setup
    await run.open_tools()
    instructions = run.instructions or await run.make_instructions()
    if setup.registry.toolsets and (guidance := setup.registry.guidance(run.verdicts)):
        instructions = f"{instructions}\n\n{valid_unicode(guidance)}".lstrip()
    tools = await run.tools.specs(instructions)
    output = setup.output.schema if setup.output else None
    hosted = setup.registry.hosted
    return Request(instructions, run.tools.messages, tools, output, run.memo, run.context, setup.borrowed, hosted)


async def send(run: Run, request: Request, *, is_step: bool = True, is_trial: bool = False) -> Assistant:
    """The model's message, timed. A summary is no step, and neither it nor a trial is streamed."""
    began, sink = time(), run.sink if is_step and not is_trial else None
    if sink and run.setup.output:
        from ferrule.loop.partial_output import PartialOutputSink

        sink = PartialOutputSink(sink, run.setup.output)
    if run.setup.middleware and (request_hooks := hooks(run.setup.middleware, Middleware.on_request)):
        from ferrule.loop.request_middleware import WrappedRequest

        message = await WrappedRequest(run, request_hooks, sink, is_step).ask(request)
    else:
        if is_step and run.state.hidden:
            run.tools.declared(request.tools)
        run.has_asked = True
        message = await run.model.generate(request, sink)
    return replace(message, at=began, seconds=time() - began)
