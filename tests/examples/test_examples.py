"""The example application, and the package's types, as a user meets them: from outside the project's settings."""

import shutil
import subprocess
import sys

from tests.support import ROOT

EXPENSES = ROOT / "examples/expenses"


def succeeds(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_expenses_application_passes_its_tests(tmp_path):
    succeeds("-m", "pytest", "--ferrule-offline", cwd=shutil.copytree(EXPENSES, tmp_path / "expenses"))


def test_a_users_code_passes_strict_mypy(tmp_path):
    files = [ROOT / "tests/examples/user_types.py", EXPENSES / "expenses.py", EXPENSES / "rates.py"]
    succeeds("-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache/user", *files, cwd=tmp_path)
