"""Choosing one of a folder's threads."""

from rich.text import Text

from ferrule.cli import saved_config
from ferrule.cli.ui.terminal import err, local_time, note, one_line, read_line
from ferrule.core.errors import ConfigError
from ferrule.stores import SQLStore, ThreadInfo

_SHOWN = 20


def pick_thread(store: SQLStore, workspace: str | None) -> str | None:
    """`None` if the user picks none. Words in place of a number keep the threads whose first message has them."""
    threads = list(saved_config.threads_here(store, workspace))
    if not threads:
        raise ConfigError("No thread was started in this folder. For all of them, see: ferrule threads list")
    shown = threads[:_SHOWN]
    while True:
        for number, info in enumerate(shown, 1):
            about = one_line(f"{local_time(info.updated)}  {info.thread[:8]}  {info.status}")
            line = Text.assemble((f"{number:>3}  ", "bold"), (f"{about:36}", "dim"), one_line(info.prompt))
            err().print(line, no_wrap=True, overflow="ellipsis")
        try:
            answer = read_line("Which? A number, words to search for, or Enter for none: ")
        except EOFError:
            return None
        if not answer:
            return None
        if answer in map(str, range(1, len(shown) + 1)):
            return shown[int(answer) - 1].thread
        words = answer.casefold().split()
        shown = [info for info in threads if _has_all(info, words)][:_SHOWN]
        if not shown:
            note("No thread has those words.", "yellow")


def _has_all(info: ThreadInfo, words: list[str]) -> bool:
    text = f"{info.thread} {info.prompt}".casefold()
    return all(word in text for word in words)
