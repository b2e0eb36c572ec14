import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

IN_A_TEST = """
import pytest
from tests.support import need, shared

def test_data(): shared("gone")
def test_program(): need(False, "tmux")
def test_package(): pytest.importorskip("no_such_package")
@pytest.mark.parametrize("case", [])
def test_no_cases(case): ...
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_shared", "outcome"), [(True, "3 failed, 2 errors in"), (False, "2 failed, 2 skipped, 1 error in")]
)
def test_only_a_skip_for_want_of_the_whole_shared_folder_is_allowed(tmp_path, has_shared, outcome):
    tests = tmp_path / "main/tests"
    tests.mkdir(parents=True)
    for name in ("conftest.py", "support.py"):
        shutil.copy(ROOT / "tests" / name, tests)
    (tests / "test_inside.py").write_text(IN_A_TEST)
    (tests / "test_module.py").write_text("from tests.support import shared\nshared('gone')")
    if has_shared:
        (tmp_path / "shared").mkdir()
    command = [sys.executable, "-m", "pytest", "tests", "--no-skips", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tests.parent, capture_output=True, text=True)
    assert outcome in done.stdout, done.stdout + done.stderr
