"""A model's text as Markdown, a block at a time."""

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement

from ferrule.cli.ui.terminal import safe

# HTML, link targets and references would be dropped from view, and an entity can spell a control character.
_OFF = ["entity", "image", "link", "autolink", "reference"]
_PARSER = MarkdownIt("js-default").disable(_OFF)
_BLOCK_PARSER = MarkdownIt("js-default").disable([*_OFF, "inline"])


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"  # or a long path would lose its end
            yield table


class _Markdown(Markdown):
    elements = {**Markdown.elements, "table_open": _Table}


def render(text: str) -> Markdown:
    markdown = _Markdown("", code_theme="ansi_dark")
    markdown.parsed = _PARSER.parse(safe(text))
    for token in markdown.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # models mean their line breaks
                child.type = "hardbreak"
    return markdown


def unfinished(text: str) -> str:
    """The end of the text, from the first block that more text could change."""
    lines = text.split("\n")
    # Half a line may yet turn out to belong to the block above.
    whole_lines = text[: text.rfind("\n") + 1]
    starts = [token.map[0] for token in _BLOCK_PARSER.parse(safe(whole_lines)) if token.level == 0 and token.map]
    return "\n".join(lines[starts[-1] :]) if len(starts) > 1 else text
