"""A rule covers the commands that start with its prefix, and nothing that rides along."""

import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.errors import ConfigError
from ferrule.workspace import CommandRule
from ferrule.workspace.command_rules import suggest_prefix, words_of


@pytest.mark.parametrize(
    "command",
    [
        *("npm test", " npm \t test\n", "npm test -- --grep 'a; b && c | d > e'", "'npm' te\"st\" src/*.js"),
        *('npm test "two\nlines"', "npm test --name=café", "npm test 'end$'", r'npm test "a \"b\" \$c"'),
    ],
)
def test_a_simple_command_with_the_prefix_matches(command):
    assert CommandRule("npm test").matches(command)


@pytest.mark.parametrize(
    "rest",
    [
        *("; b", "&& b", "|| b", "| b", "|& b", "& b", "&", "\nb", "\rb", "\\\nb", "# a\nb", "(b)", "{a,b}", "\\; b"),
        *("$(b)", "`b`", '"$(b)"', '"`b`"', "$X", '"$X"', "${X}", "$'a'", "$((1))", "<(b)", ">(b)", "'a[$(b)]'"),
        *("> f", ">> f", "< f", "2>&1", "&> f", "<<< a", "<<E\na\nE", "'open", '"open', '"a\\\\"; b "', "\u2028b"),
    ],
)
def test_nothing_slips_through_a_prefix(rest):
    assert not CommandRule("npm test").matches(f"npm test {rest}")


@pytest.mark.parametrize("command", ["npm", "npm tests", "npm test*", "./npm test", "X=1 npm test", "'npm test'", ""])
def test_a_prefix_is_whole_words(command):
    assert not CommandRule("npm test").matches(command)


@pytest.mark.parametrize("prefix", ["", " ", "npm *", "a; b", "a $B"])
def test_what_is_no_prefix_is_refused(prefix):
    with pytest.raises(ConfigError, match="cannot be a rule"):
        CommandRule(prefix)


PIECES = ["a", " ", "'", '"', "\\", "=", ";", "\n", "$", "|", "#", "!", "'a;'", '"a>"', '"\\""', '"\\\\"', '"\\$"']


@settings(deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_bash_reads_a_simple_command_as_the_same_words(rest):
    command = f"printf {shlex.quote('%s/')} first {rest}"
    if words := words_of(command):
        printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=True).stdout
        assert printed == "".join(f"{word}/" for word in words[2:])


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("git commit -m 'Fix it'", "git commit"),
        ("npm run build -- --watch", "npm run build"),
        (".venv/bin/python -m pytest -q tests", ".venv/bin/python -m pytest"),
        ("uv run pytest -x", "uv run pytest"),
        ("ls src/*.py", "ls"),
        ("python -c 'print(1)'", "python -c 'print(1)'"),
        ("uv run python app.py", "uv run python app.py"),
        ("git -C lib status", "git -C lib status"),
        ("rm -r build", "rm -r build"),
        ("gh pr view 12", "gh pr view"),
        ("aws s3 ls bucket", "aws s3 ls"),
        ("gcloud compute instances list", "gcloud compute instances list"),
        ("yarn workspace @shop/app test --watch", "yarn workspace @shop/app test"),
        *((command, None) for command in ("bash", "rm *", "X=1 make", "make && make test")),
    ],
)
def test_a_suggestion_names_what_the_command_does(command, prefix):
    assert suggest_prefix(command) == prefix
