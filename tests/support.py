"""What tests in several folders need."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def shared(relative):
    """A path in the reference data, which users do not have."""
    if not (SHARED / relative).exists():
        pytest.skip(f"../shared/{relative} is absent", allow_module_level=True)
    return SHARED / relative


def need(present, what):
    """Skip on a machine that lacks a program or a service. CI installs them all, so there it is a failure."""
    if not present:
        if os.environ.get("CI"):
            pytest.fail(f"{what} is missing", pytrace=False)
        pytest.skip(f"{what} is missing", allow_module_level=True)
