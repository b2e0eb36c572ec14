"""The table of commands, and the one place where a failure becomes a line and an exit code."""

import io
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from ferrule import __version__
from ferrule.cli.ui.terminal import Exit, print_error, set_up_logging


class LazyCommand(click.Command):
    """A line in the help, standing in for the command at `place`: a module in `commands`, and a name in it."""

    def __init__(self, name: str, place: str, summary: str) -> None:
        super().__init__(name, short_help=summary)
        self.place = place

    def load(self) -> Any:
        module, _, attribute = self.place.partition(":")
        return getattr(import_module(f"ferrule.cli.commands.{module}"), attribute or "command")


class LazyGroup(click.Group):
    """Lists its commands in their own order, and imports only the one that runs."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load() if isinstance(command, LazyCommand) else command, rest

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


tools = LazyGroup(
    "tools",
    [
        LazyCommand("list", "tools:list_tools", "List the tools."),
        LazyCommand("show", "tools:show", "Print all that a model is told of one tool."),
        LazyCommand("call", "tools:call", "Call a tool exactly as a model would."),
        LazyCommand("lint", "lint", "Find what makes tools hard for a model to use."),
        LazyCommand("search", "tools:search", "Show which tools a model would find for a query."),
    ],
    help="List, try, lint and search tools, with no model.",
)
ferrule = LazyGroup(
    "ferrule",
    [
        LazyCommand("run", "run", "Carry out one task and print the answer."),
        LazyCommand("chat", "chat", "Talk with an agent that works in this folder."),
        LazyCommand("undo", "undo", "Take back an agent's changes to files."),
        LazyCommand("redo", "undo:redo", "Take back the last undo."),
        LazyCommand("threads", "threads", "List, show, approve and resume stored runs."),
        LazyCommand("trust", "trust", "Agree to a project's own settings, servers and skills."),
        tools,
        LazyCommand("context", "context", "Draw where a request's tokens go."),
        LazyCommand("eval", "evaluate", "Measure whether a model picks the right tools."),
        LazyCommand("web", "web", "Try an agent on a chat page."),
        LazyCommand("serve", "serve", "Offer tools or an agent as an MCP server."),
        LazyCommand("worker", "worker", "Run an agent's threads as a Temporal worker."),
    ],
    help='Give a language model tools. Start with: ferrule run "TASK"',
    callback=set_up_logging,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(__version__, message="%(prog)s %(version)s")(ferrule)


def start(arguments: list[str]) -> int:
    """Run a command and return its exit code."""
    for name in ("SIGTERM", "SIGHUP"):  # so that the run winds up: its commands end and its journal is saved
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an answer is not lost to a narrow encoding
    try:
        return ferrule.main(arguments, "ferrule", standalone_mode=False) or Exit.DONE
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Exit.MISTAKE
    except click.Abort:
        return Exit.INTERRUPTED
    except Exception as error:
        if os.environ.get("FERRULE_DEBUG"):
            raise
        message, code = _explain(error)
        print_error(message)
        return code


def _explain(error: Exception) -> tuple[str, int]:
    """What to tell the user of an error, and the exit code."""
    from ferrule.core.errors import ConfigError, FerruleError, ResumeError

    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()} See: {error.ctx.command_path} --help", Exit.MISTAKE
    if isinstance(error, click.ClickException):
        return error.format_message(), error.exit_code
    if isinstance(error, FerruleError):
        return str(error), Exit.MISTAKE if isinstance(error, ConfigError | ResumeError) else Exit.FAILED
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", Exit.FAILED
    return f"{type(error).__name__}: {error} (FERRULE_DEBUG=1 shows the traceback.)", Exit.FAILED
