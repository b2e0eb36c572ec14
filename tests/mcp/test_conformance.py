"""The official conformance suite, against Ferrule as a server and as a client, in both eras."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

import pytest

from tests.cli.support import environment
from tests.mcp.support import HERE, node_program, served, wait_for_servers
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
eras = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])


# The scenarios and checks that CONTRIBUTING.md says are left out. No other may fail or warn.
SECTION = (ROOT / "CONTRIBUTING.md").read_text().partition("## MCP conformance")[2].partition("\n## ")[0]
LEFT_OUT = re.findall(r"`([^`]+)`", "".join(row for row in SECTION.splitlines() if row.startswith("|")))


def is_left_out(name):
    return any(fnmatchcase(name, pattern) for pattern in LEFT_OUT)


def suite(folder, *arguments):
    command = [*node_program("conformance"), *arguments]
    return subprocess.run(command, cwd=folder, env=environment(HOME=folder), capture_output=True, text=True).stdout


def scenarios(folder, revision, role):
    """Those that the revision requires, and those that the suite runs unscored."""
    listed = suite(folder, "list", "--requirements", revision)
    required = re.findall(r"- (\S+)", listed.partition(f"{role.title()} scenarios")[2].partition("\n\n")[0])
    assert required
    return [name for name in required + re.findall(rf"- (\S+) \[{role}\]", listed) if not is_left_out(name)]


def faults(folder, pattern):
    (file,) = folder.glob(f"{pattern}-2???-??-??T*/checks.json")
    checks = json.loads(file.read_text())
    assert checks
    bad = [check for check in checks if check["status"] in ("FAILURE", "WARNING") and not is_left_out(check["id"])]
    return [(pattern, check["id"], check.get("errorMessage")) for check in bad]


@eras
def test_as_a_server(revision, tmp_path):
    """The tools are its own. The prompts and resources are those of a server behind it."""
    library = {"command": sys.executable, "args": [str(HERE / "library.py")], "required": True}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"library": library}}))
    with served(HERE / "conformance_tools.py", "--mcp", tmp_path / "mcp.json", "--no-search") as url:
        asyncio.run(wait_for_servers(url))
        suite(tmp_path, "server", "--url", url, "--requirements", revision, "--output-dir", ".")
    names = scenarios(tmp_path, revision, "server")
    assert [fault for name in names for fault in faults(tmp_path, f"server-{name}")] == []


@eras
def test_as_a_client(revision, tmp_path):
    """Left to itself, the suite would start all its clients at once."""
    client = shlex.join([sys.executable, str(HERE / "conformance_client.py")])
    options = ["--command", client, "--spec-version", revision, "--timeout", "120000", "--output-dir", "."]
    names = scenarios(tmp_path, revision, "client")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: suite(tmp_path, "client", "--scenario", name, *options), names))
    assert [fault for name in names for fault in faults(tmp_path, name)] == []
    (tokens,) = tmp_path.glob("**/oauth.sqlite3")
    assert tokens.stat().st_mode & 0o077 == 0
