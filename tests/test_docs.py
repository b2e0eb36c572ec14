"""Each page's Python blocks run in order, in one namespace. A block marked `no-run` is only compiled."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest

from ferrule import entries
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LINKING_PAGES = sorted(
    page for pattern in ("*.md", "docs/*.md", "bench/*.md", "examples/*/README.md") for page in ROOT.glob(pattern)
)
BLOCK = re.compile(r"^```python( no-run)?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNER = """
import ast, asyncio, sys
sys.argv.pop(0)
for source in sys.argv[:]:
    code = compile(source, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if coroutine := eval(code):
        asyncio.run(coroutine)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for _, source in blocks:
        compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if runnable := [source for skipped, source in blocks if not skipped]:
        done = subprocess.run([sys.executable, "-c", RUNNER, *runnable], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Each link within the repository, as a path and an anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [str(path) for path, _ in links(page) if not path.exists()] == []
    assert [f"{path.name}#{anchor}" for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page not in linked] == []


def test_the_readme_lists_the_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    table = prose(ROOT / "README.md").partition("| Extras |")[2].partition("\n\n")[0]
    first_column = "".join(re.findall(r"^\|(.+?)\|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == set(extras)


def test_the_architecture_names_each_file_once_and_every_entry():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    files = re.findall(r"`([\w/]+\.py)`", text)
    assert len(files) == len(set(files))
    paths = [ROOT / name if name.startswith("tests/") else ROOT / "src/ferrule" / name for name in files]
    assert [str(path) for path in paths if not path.exists()] == []
    assert [name for name in entries.__all__ if f"`{name}`" not in text and name != "Entry"] == []
