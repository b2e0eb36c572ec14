import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_a_loop_with_no_fault_handling_passes_the_controls_and_no_case():
    command = [sys.executable, ROOT / "bench/faults/run.py", "--drivers", "naive"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "| All | 48 | 0 |"
