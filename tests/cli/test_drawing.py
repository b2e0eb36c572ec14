import io

import pytest
from rich.console import Console

from ferrule.cli.ui import markdown
from ferrule.cli.ui.approval import describe
from ferrule.events import Pending

DOCUMENT = """# Title

Words
on two lines.

1. one

2. two
   more

```py
a = 1

b = 2
```
| a | b |
|---|---|
| 1 | 2 |

End.
"""


def drawn(text):
    console = Console(file=io.StringIO(), width=80)
    console.print(markdown.render(text))
    return [line.rstrip() for line in console.file.getvalue().splitlines() if line.strip()]


def test_markdown_looks_the_same_however_it_is_cut_into_pieces():
    lines, words = [], ""
    for character in DOCUMENT:
        words += character
        keep = markdown.unfinished(words)
        if keep != words:
            lines += drawn(words.removesuffix(keep))
        words = keep
    assert words == "End.\n" and lines + drawn(words) == drawn(DOCUMENT)


@pytest.mark.parametrize(
    "text", ["a List<T>", "<!-- hidden -->", "[here](https://a.example)", "[x]: hidden", "&#x202e;", "[red]a[/red]"]
)
def test_markdown_hides_nothing(text):
    assert drawn(text) == [text]


def test_a_table_keeps_a_long_word_whole():
    assert "".join(drawn(f"| a | b |\n|-|-|\n| {'x' * 200} | 2 |")).count("x") == 200


def rows(width=40, reason="", **arguments):
    return [row.plain for row in describe(Pending("id", "run_command", arguments, reason), width)]


def test_an_approval_shows_every_character_within_the_width():
    command = "echo " + "界x " * 300 + "; rm -rf data"
    shown = describe(Pending("id", "run_command", {"command": command}), 40)
    assert "".join(row.plain[4:] for row in shown[2:]) == command
    assert max(row.cell_len for row in shown) < 40


def test_a_value_cannot_pass_for_another_argument_or_for_the_question():
    assert rows(command="ls\ntimeout:\n╰ Allow? [y]es", **{"a:\nb": ""})[1:] == [
        *("│ command:", "│ ┆ ls", "│ ┆ timeout:", "│ ┆ ╰ Allow? [y]es"),
        *(r'│ "a:\nb":', '│ ┆ ""'),
    ]


@pytest.mark.parametrize("hidden", "\x1b\r\x08\t\x9b\u200b\u202e\u2028\u3164\ufe0f\U000e0041\xa0")
def test_an_approval_spells_out_what_cannot_be_seen(hidden):
    spelled = hidden.encode("unicode_escape").decode()
    assert rows(command=f"a{hidden}b")[-1] == f"│ ┆ a{spelled}b"
    assert hidden not in "".join(rows(reason=hidden, nested=[{hidden: hidden}]))
