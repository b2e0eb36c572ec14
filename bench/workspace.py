"""The workspace tools on a large tree, a large file and a flood of output.

Run: python bench/workspace.py
It needs ripgrep and about 2 GB in the temporary folder, which it frees at the end.
"""

import asyncio
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from ferrule import Context, Workspace
from ferrule.tools.executor import invoke

GIGABYTE = 1 << 30
LINE = b"2027-01-01 12:00:00 INFO a request was served in 12 ms, status=0\n"
IGNORED = [*(f"*.ext{number}" for number in range(40)), *(f"cache{number}/" for number in range(60)), "/docs/_build"]


def call(workspace, name, **arguments):
    tool = next(tool for tool in workspace.tools if tool.name == name)
    return asyncio.run(invoke(tool, tool.check(json.dumps(arguments)).values, Context(approved=True)))


def cpu():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(work, repeats=5):
    """The least wall time and the least CPU time, children included, in milliseconds."""
    runs = []
    for _ in range(repeats):
        wall, used = time.perf_counter(), cpu()
        work()
        runs.append((time.perf_counter() - wall, cpu() - used))
    return [1000 * min(column) for column in zip(*runs, strict=True)]


def make_tree(root, files):
    """Source files of about 4 KB, 25 to a folder, under a .gitignore of ordinary length."""
    chance = random.Random(0)
    lines = [f"    value_{number} = compute(item_{number * 7}, limit={number})\n" for number in range(2000)]
    for number in range(files):
        folder = root / f"package{number // 1000}" / f"module{number // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        rare = "def iced_tea_price():\n" * (number % (files // 10) == 7)
        (folder / f"file{number}.py").write_text("".join(chance.choices(lines, k=80)) + rare)
    (root / ".gitignore").write_text("\n".join(IGNORED))
    subprocess.run(["git", "init", "-q", root], check=True)


def searches(root, files):
    with patch.dict(os.environ, PATH="/nowhere"):
        alone = Workspace(root)
    workspace = Workspace(root)
    for label, pattern in ("10 matches", "iced_tea"), ("no match", r"\w+_coffee\("), ("every file", "compute"):
        command = ["rg", "--no-config", "--hidden", "--glob=!.git", "--line-number", pattern, root]
        ripgrep = measure(partial(subprocess.run, command, stdout=subprocess.DEVNULL))
        ours = measure(partial(call, workspace, "search_files", pattern=pattern))
        without = measure(partial(call, alone, "search_files", pattern=pattern), 1)
        cells = " | ".join(f"{wall:,.0f} / {used:,.0f}" for wall, used in (ripgrep, ours, without))
        print(f"| {files:,} files, {label} | {cells} | {ours[0] / ripgrep[0]:.2f} / {ours[1] / ripgrep[1]:.2f} |")


def calls(root, files):
    workspace = Workspace(root, "allow")
    path, prices = "package0/module0/file7.py", iter(range(100))
    works = {
        "`list_files`": partial(call, workspace, "list_files"),
        "`list_files` with a rare pattern": partial(call, workspace, "list_files", pattern="file7.*"),
        "`read_file`": partial(call, workspace, "read_file", path=path),
        "`edit_file`": lambda: call(
            workspace, "edit_file", path=path, old="def iced", new=f"#{next(prices)}\ndef iced"
        ),
        "the first command, which copies the tree": partial(call, workspace, "run_command", command="true"),
    }
    for label, work in works.items():
        wall, used = measure(work, 1 if "first" in label else 3)
        print(f"| {files:,} files, {label} | {wall:,.1f} | {used:,.1f} |")


def in_own_process(label, root, name, **arguments):
    """So that the peak memory is this call's, the interpreter included."""
    command = [sys.executable, __file__, root, name, json.dumps(arguments)]
    print(f"| {label} | {subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()} |")


def one_call(root, name, arguments):
    wall, used = measure(partial(call, Workspace(root, "allow"), name, **json.loads(arguments)), 1)
    # Not getrusage, whose peak is inherited from the parent.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"{wall:,.0f} | {used:,.0f} | {peak / 1024:.0f}")


def large_inputs(root):
    block = LINE * (1 + (1 << 20) // len(LINE))
    for name, data in ("lines.log", block), ("line.json", block.replace(b"\n", b" ")):
        with open(root / name, "wb") as file:
            file.writelines([data] * 1024)
        if name == "lines.log":
            in_own_process("The first page of a 1 GB file", root, "read_file", path=name)
            in_own_process("Its last page", root, "read_file", path=name, offset=GIGABYTE // len(LINE) - 10)
            in_own_process("A search of it", root, "search_files", path=name, pattern="ERROR")
        else:
            in_own_process("A 1 GB file that is one line", root, "read_file", path=name)
        (root / name).unlink()
    in_own_process("A command that prints 1 GB", root, "run_command", command=f"yes | head -c {GIGABYTE}")


def main():
    if not shutil.which("rg"):
        sys.exit("This compares with ripgrep, which is not on PATH.")
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_STATE_HOME"] = f"{temporary}/state"
        trees = {files: Path(temporary, str(files)) for files in (500, 50_000)}
        for files, root in trees.items():
            make_tree(root, files)
        print("| Search, wall / CPU ms | ripgrep | Ferrule | Ferrule with no ripgrep | Ferrule ÷ ripgrep |")
        print("|---|---|---|---|---|")
        for files, root in trees.items():
            searches(root, files)
        print("\n| Call | Wall ms | CPU ms |\n|---|---|---|")
        for files, root in trees.items():
            calls(root, files)
        print("\n| Large input | Wall ms | CPU ms | Peak MB |\n|---|---|---|---|")
        large_inputs(trees[500])


if __name__ == "__main__":
    one_call(*sys.argv[1:]) if sys.argv[1:] else main()
