"""What runs in the interpreter before a program, to make its tools behave as Python's async functions do."""

from ferrule.code.program import Program
from ferrule.code.rewriting import GATHER, ITER, WATCH

CALL = "_ferrule_call"  # the one function that reaches the host
UNAWAITED = "_ferrule_unawaited"

_SOURCE = f"""
import asyncio
import asyncio as _ferrule_asyncio
{UNAWAITED} = {{}}
{ITER} = iter

# An outside call would start as soon as it is written. This starts it when it is awaited, and counts the rest.
def _ferrule_tool(name, is_async, is_sequential):
    {UNAWAITED}[name] = 0
    async def run(args, kwargs):
        {UNAWAITED}[name] -= 1
        answer = {CALL}(name, _ferrule_plain(args), _ferrule_plain(kwargs))
        return answer if is_sequential else await answer
    def call(*args, **kwargs):
        {UNAWAITED}[name] += 1
        return run(args, kwargs) if is_async else _ferrule_asyncio.run(run(args, kwargs))
    return call

# Counts a call of the program's own async function until it begins.
def {WATCH}(name, value, type=type):
    async def run():
        {UNAWAITED}[name] -= 1
        return await value  # a `finally` here would cost an error its line
    if type(value).__name__ != "coroutine":
        return value
    {UNAWAITED}[name] = {UNAWAITED}.get(name, 0) + 1
    return run()

# A range, a dict's keys or a coroutine would reach the host as its repr. The program may rebind any built-in name.
def _ferrule_plain(value, type=type, isinstance=isinstance, dict=dict, iter=iter, repr=repr):
    kind = type(value).__name__
    if kind == "float" and value - value != 0:
        raise ValueError(f"{{value}} cannot be a tool's argument, which must be JSON")
    if kind in ("str", "int", "float", "bool", "NoneType", "bytes", "set", "frozenset"):
        return value
    if isinstance(value, dict):
        return {{key: _ferrule_plain(item) for key, item in value.items()}}
    try:
        items = iter(value)
    except TypeError:
        if repr(value).startswith("<"):
            raise TypeError(f"a '{{kind}}' object cannot be a tool's argument, which must be JSON")
        return value
    return [_ferrule_plain(item) for item in items]

async def {GATHER}(*awaitables, return_exceptions=False):
    async def settle(awaitable):
        try:
            return await awaitable
        except Exception as error:
            return error
    return await _ferrule_asyncio.gather(*([settle(each) for each in awaitables] if return_exceptions else awaitables))
"""


def prelude(program: Program) -> str:
    lines = [_SOURCE]
    # Monty 1.7 takes the `id` of a top-level `[id for id in ids]` for the built-in, unless it is a global too.
    lines += [f"try: {name} = {name}\nexcept NameError: pass" for name in program.shadowed]
    for name in program.functions:
        lines.append(f"{name} = _ferrule_tool({name!r}, {program.is_async}, {program.is_sequential})")
    return "\n".join(lines)
