"""The official conformance suite, against Ferrule as a server and as a client, in both eras."""

import json
import re
import shlex
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest

from tests.cli.support import environment
from tests.mcp.support import HERE, node_program, served
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
eras = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])


def left_out():
    """The scenarios and checks that the manual says are left out. No other may fail."""
    section = (ROOT / "docs/mcp.md").read_text().partition("## Conformance")[2]
    return re.findall(r"`([^`]+)`", "".join(row for row in section.splitlines() if row.startswith("|")))


def check(folder, revision, role, *arguments):
    suite = node_program("conformance")
    options = ["--requirements", revision, "--timeout", "300000", "--output-dir", "results"]
    subprocess.run([*suite, role, *arguments, *options], cwd=folder, env=environment(HOME=folder), capture_output=True)
    found = {}
    for file in folder.glob("results/**/checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.relative_to(folder / "results").as_posix())
        found[scenario.removeprefix("server-") if role == "server" else scenario] = json.loads(file.read_text())
    listed = subprocess.check_output([*suite, "list", "--requirements", revision], text=True)
    required = re.findall(r"- (\S+)", listed.partition(f"{role.title()} scenarios")[2].partition("\n\n")[0])
    assert required and all(found.get(scenario) for scenario in required)
    patterns = left_out()
    faults = [
        (scenario, result["id"], result.get("errorMessage"))
        for scenario, results in found.items()
        for result in results
        if result["status"] in ("FAILURE", "WARNING")
        and not any(fnmatchcase(name, pattern) for name in (scenario, result["id"]) for pattern in patterns)
    ]
    assert faults == []


@eras
def test_as_a_server(revision, tmp_path):
    with served(HERE / "conformance_tools.py") as url:
        check(tmp_path, revision, "server", "--url", url)


@eras
def test_as_a_client(revision, tmp_path):
    check(tmp_path, revision, "client", "--command", shlex.join([sys.executable, str(HERE / "conformance_client.py")]))
    assert (tmp_path / ".local/state/ferrule/mcp/oauth.sqlite3").stat().st_mode & 0o077 == 0
