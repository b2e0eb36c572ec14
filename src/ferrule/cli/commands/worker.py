"""`ferrule worker`: carry out an agent's runs for Temporal."""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import model_option
from ferrule.cli.ui.terminal import note, one_line

if TYPE_CHECKING:
    from ferrule.agent import Agent


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@model_option
@click.option("--store", metavar="DSN", help="The store. Default: the agent's own.")
@click.option("--address", metavar="HOST:PORT", help="Temporal. Default: TEMPORAL_ADDRESS, else localhost:7233.")
@click.option("--namespace", help="Default: TEMPORAL_NAMESPACE, else default.")
@click.option("--queue", help="The task queue. Default: ferrule- and the agent's name.")
@click.option("--runs", type=click.IntRange(1), default=100, show_default=True, help="How many to carry out at once.")
@click.option(
    "--grace",
    type=click.FloatRange(0, 86_400),
    default=30,
    show_default=True,
    help="Seconds for running calls to finish when the worker is stopped.",
)
def command(file: str, model: str | None, store: str | None, **options: Any) -> None:
    """Carry out the runs of the agent in FILE.py, as one of any number of Temporal workers.

    A module-level `deps` in the file is given to the tools. If it is a function, it is called whenever this
    worker takes a run, with the thread's name if it has a parameter.
    """
    from ferrule.cli.loader import make_deps
    from ferrule.stores import open_store

    agent = AgentOptions(files=(file,), model=model).bare_agent()
    if store:
        agent.store = open_store(store)
    asyncio.run(_serve(agent, deps=partial(make_deps, [file]), **options))


async def _serve(agent: "Agent[Any]", address: str | None, namespace: str | None, **options: Any) -> None:
    from ferrule.temporal import Worker, connect

    stop = asyncio.Event()
    async with agent:
        worker = Worker(agent, await connect(address, namespace), **options)

        def stopping() -> None:
            stop.set()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # dying at any moment is safe
            note("Handing the runs over. Press Ctrl-C to stop at once.")

        def ready() -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task to the same end
                    asyncio.get_running_loop().add_signal_handler(number, stopping)
            note(one_line(f"Serving {agent.name} on the queue {worker.queue}."))

        await worker.run(stop, ready)
