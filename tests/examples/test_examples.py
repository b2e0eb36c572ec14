"""The example application, and the package's types, as a user meets them: from outside the project's settings."""

import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

EXPENSES = ROOT / "examples/expenses"
SUPPORT = ROOT / "examples/support"


def succeeds(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_expenses_application_passes_its_tests(tmp_path):
    succeeds("-m", "pytest", "--ferrule-offline", cwd=shutil.copytree(EXPENSES, tmp_path / "expenses"))


@pytest.mark.slow
def test_the_support_service_passes_its_tests(tmp_path):
    succeeds("-m", "pytest", "--ferrule-offline", cwd=shutil.copytree(SUPPORT, tmp_path / "support"))


@pytest.mark.slow
def test_a_users_code_passes_strict_mypy(tmp_path):
    files = [
        ROOT / "tests/examples/user_types.py",
        EXPENSES / "expenses.py",
        EXPENSES / "rates.py",
        SUPPORT / "support.py",
    ]
    succeeds("-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache/user", *files, cwd=tmp_path)


@pytest.mark.slow
def test_a_users_code_and_the_manual_pass_pyright(tmp_path):
    """Each `type: ignore` must be needed here too."""
    shutil.copy(ROOT / "tests/examples/user_types.py", tmp_path)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            body = textwrap.indent("\n".join(blocks), "    ")
            (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(f"async def page():\n{body}")
    settings = {
        "reportUnnecessaryTypeIgnoreComment": "error",
        "reportRedeclaration": "none",
        "reportUnnecessaryComparison": "error",
        "enableExperimentalFeatures": True,
    }
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    succeeds("-m", "pyright", "--pythonpath", sys.executable, cwd=tmp_path)
