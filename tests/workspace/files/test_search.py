"""Listing and searching. Every search is made with ripgrep and without it."""

import os
import shutil

import pytest

from ferrule.workspace.files import search
from tests.support import need
from tests.workspace.support import Desk, git


@pytest.fixture(params=["ripgrep", "alone"])
def desk(request, root, monkeypatch):
    with monkeypatch.context() as patch:
        if request.param == "ripgrep":
            need(shutil.which("rg"), "ripgrep")
        else:
            patch.setenv("PATH", "/nowhere")
        return Desk(root)


def listed(desk, **arguments):
    return [line for line in desk.call("list_files", **arguments).split("\n") if line[0] != "[" and line[-1] != "/"]


def searched(desk, pattern="needle", **arguments):
    lines = desk.call("search_files", pattern=pattern, **arguments).split("\n")
    return sorted(line.partition(":")[0] for line in lines if not line.startswith(("[", "No matches")))


NAMES = [
    *("a.py", "a.pyc", "a.log", "keep.log", "#x", "b c", "!y", "Build/x", "build/x", "build/keep", "src/build"),
    *("src/a.py", "src/a.log", "src/deep/a.py", "src/deep/er/a.txt", "docs/a.txt", "docs/keep", ".hidden/a", "é.txt"),
]
RULES = [
    {".gitignore": "*.log\n!keep.log\nbuild/\n!build/keep\n*.py[cod]\n"},
    {".gitignore": "\ufeff*.log\r\n\r\n# a note\r\n/a.py  \r\n\\#x\r\n\\!y\r\nb\\ c"},
    {".gitignore": "*\n!*/\n!*.py\n"},
    {".gitignore": "docs/*\n!docs/keep\nbuild/**\n!build/keep\nsrc/**/a.txt\n**/deep/*.py\n"},
    {".gitignore": "*.log\n[\n/\n!\n", "src/.gitignore": "!a.log\n/a.py\n!deep\ner/\n"},
    {".gitignore": "src/*.py\n[^a-j]eep\né.*\n", ".git/info/exclude": "docs\n*.pyc\n", ".ignore": "a.py\n"},
]


@pytest.mark.parametrize("rules", RULES, ids=range(len(RULES)))
@pytest.mark.parametrize("repository", [True, False])
def test_what_is_ignored_is_what_git_ignores(desk, rules, repository):
    git(desk.root, "init", "-q")
    desk.put(
        dict.fromkeys(NAMES, "needle")
        | {name: text for name, text in rules.items() if repository or "/info" not in name}
    )
    expected = sorted(git(desk.root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
    if not repository:
        shutil.rmtree(desk.root / ".git")
    assert listed(desk) == expected
    assert searched(desk) == [name for name in expected if name in NAMES]
    assert searched(desk, path="src") == [name for name in expected if name in NAMES and name.startswith("src/")]


def test_the_rules_above_count_only_in_a_repository_that_keeps_the_root(desk):
    desk.put({"a.py": "needle", "a.log": "needle", "../.gitignore": "*.log"})
    assert searched(desk) == listed(desk) == ["a.log", "a.py"]
    git(desk.root.parent, "init", "-q")
    assert searched(desk) == listed(desk) == ["a.py"]
    desk.put({"../.gitignore": "*"})
    assert searched(desk) == listed(desk) == ["a.log", "a.py"]
    git(desk.root, "init", "-q")
    desk.put({"src/b.py": "needle"})
    assert searched(desk) == listed(desk) == ["a.log", "a.py", "src/b.py"]
    assert searched(desk, path="src") == ["src/b.py"]


def test_an_ignored_folder_can_be_asked_for(desk):
    desk.put({".gitignore": "vendor\ndist", "vendor/lib/dist/a.js": "needle"})
    assert desk.call("list_files") == ".gitignore\n[Left out, as ignored or unreadable: vendor]"
    assert listed(desk, path="vendor/lib") == searched(desk, path="vendor/lib") == ["vendor/lib/dist/a.js"]


@pytest.mark.parametrize(
    ("path", "pattern", "expected"),
    [
        (".", "*.ts", ["a.ts", "src/ui/c.ts"]),
        (".", "**/*.{ts,tsx}", ["a.ts", "src/Menu.tsx", "src/ui/c.ts"]),
        (".", "*menu*", ["src/Menu.tsx"]),
        (".", "./src/*", ["src/Menu.tsx"]),
        ("src", "ui/*.ts", ["src/ui/c.ts"]),
        ("src", "src/**/*.ts", ["src/ui/c.ts"]),
        (".", "*.go", ["Nothing in the workspace matches *.go. Try a wider pattern, such as *name*."]),
    ],
)
def test_a_listing_takes_a_glob(root, path, pattern, expected):
    desk = Desk(root)
    desk.put(dict.fromkeys(["a.ts", "src/Menu.tsx", "src/ui/c.ts"], ""))
    assert listed(desk, path=path, pattern=pattern) == expected


def test_results_are_bounded_and_keep_the_top(desk):
    desk.put({f"a/{number}.txt": "needle\n" for number in range(600)} | {"z.txt": "needle"})
    listing, matches = desk.call("list_files").split("\n"), desk.call("search_files", pattern="needle").split("\n")
    assert len(listing) == 501 and "z.txt" in listing and "deeper path" in listing[-1]
    assert len(matches) == 101 and matches[:2] == ["z.txt:1: needle", "a/0.txt:1: needle"] and "narrow" in matches[-1]


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("(?i)TEA", [1, 3]),
        ("^tea$", [1]),
        ("^$", [2]),
        (r"tea\s+iced", []),
        (r"(?<=iced )tea", [3]),
        ("--force", [4]),
        ('f"{e}"', [5]),
        (r"\p{Lu}[[:digit:]]{2}", [6]),
        (r"\\n", [7]),
        (r"iced[^\n]+", [3]),
    ],
)
def test_patterns(desk, pattern, lines):
    desk.put({"a": 'tea\r\n\r\niced tea\r\n--force\r\nf"{e}"\r\nÉ42 f"\r\n"\\n"\r\n'})
    found = desk.call("search_files", pattern=pattern).split("\n")
    assert [int(line.split(":")[1]) for line in found if line.startswith("a:")] == lines


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("price(", "put \\ before it"), ("a\\nb", "one line"), ("((a{999}){999}){999}", "too large")],
)
def test_a_pattern_that_cannot_work_says_why(desk, pattern, message):
    assert message in desk.refusal("search_files", pattern=pattern)


def test_a_runaway_pattern_is_stopped(desk, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0.2)
    desk.put({"a": "a" * 60 + "!"})
    assert "Simplify" in desk.refusal("search_files", pattern=r"^(?=a)(a|aa)+\1$")


@pytest.mark.parametrize("before", [1_000_000, 5 * 2**20 - 3])
def test_a_match_in_a_long_line_gets_an_excerpt(desk, before):
    desk.put({"a.js": "x" * before + "needle" + "y" * 1_000_000 + "\nneedle\n"})
    assert desk.call("search_files", pattern="needle") == f"a.js:1: …{'x' * 100}needle{'y' * 194}…\na.js:2: needle"


def test_lines_are_counted_across_blocks(desk):
    desk.put({"a": "hay\n" * 600_000 + "needle\n"})
    assert desk.call("search_files", pattern="needle|^$") == "a:600001: needle"


def test_a_search_skips_secrets_binaries_links_and_git(desk, tmp_path):
    skipped = {".env": "needle", "a/.ENV.local": "needle", ".ssh/config": "needle", ".git/config": "needle"}
    desk.put(skipped | {"a.bin": b"\0needle", ".env.example": "needle", "../outside/a": "needle"})
    (desk.root / "link").symlink_to(".env")
    (desk.root / "out").symlink_to(tmp_path / "outside")
    os.mkfifo(desk.root / "pipe")
    assert searched(desk) == [".env.example"]
    assert searched(desk, path=".ssh") == []
    assert "out/a" not in listed(desk)
    for path in (".env", "link"):
        assert "secrets file" in desk.refusal("search_files", pattern="needle", path=path)


def test_an_odd_name_stays_on_one_line(desk):
    desk.put({"a\nb": "needle", "-x": "needle"})
    assert listed(desk) == searched(desk) == ["'a\\nb'", "-x"]


def test_a_search_sees_a_file_as_reading_does(desk):
    desk.put({"latin": b"caf\xe9 noir\n", "page": "</div>\r\n", "long": "x\n" * 40_000 + "needle\n"})
    assert desk.call("search_files", pattern="caf. noir") == "latin:1: caf\ufffd noir"
    assert desk.call("search_files", pattern=r"^\</div\>$") == "page:1: </div>"
    assert desk.call("search_files", pattern="needle") == "long:40001: needle"


def test_a_pattern_may_start_with_the_workspaces_own_path(desk):
    desk.put({"src/a.py": "", "b.py": ""})
    assert listed(desk, pattern=f"{desk.root}/src/*.py") == ["src/a.py"]


def test_a_glob_chooses_the_files(desk):
    desk.put(dict.fromkeys(["a.py", "src/b.py", "src/c.ts", "src/cafe\u0301.md"], "tea"))

    def found(glob, path="."):
        lines = desk.call("search_files", pattern="tea", glob=glob, path=path).split("\n")
        return [line.split(":")[0] for line in lines]

    assert found("*.py") == ["a.py", "src/b.py"] and found("src/*.{py,ts}", "src") == ["src/b.py", "src/c.ts"]
    assert found("caf\xe9.*") == found("!*.{py,ts}") == ["src/cafe\u0301.md"]
    assert "among files like *.go" in found("*.go")[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_context_lines_are_shown_once_each(desk, encoding):
    lines = ["one", "tea", "three", "tea", "tea", "six", "seven", "eight", "tea"]
    desk.put({"a": "\r\n".join(lines).encode(encoding), "b": "tea\n" + "x" * 5000})
    *shown, cut = desk.call("search_files", pattern="tea", context=1).split("\n")
    assert shown == [
        *("a-1- one", "a:2: tea", "a-3- three", "a:4: tea", "a:5: tea", "a-6- six"),
        *("--", "a-8- eight", "a:9: tea", "--", "b:1: tea"),
    ]
    assert cut.startswith("b-2- xxx") and len(cut) < 500
