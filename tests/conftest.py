import gc
import os

import pytest

from tests.support import SHARED


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped, as CI does")


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a process or a timer."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lives to the end, so no search for cycles need go through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _fail_if_skipped(report, config):
    if not (report.skipped and config.getoption("no_skips")) or hasattr(report, "wasxfail"):
        return report
    _, _, reason = report.longrepr
    # What no set-up can provide: other people's data, and root.
    is_excused = ("../shared" in reason and not SHARED.exists()) or ("Only root" in reason and os.geteuid() != 0)
    if not is_excused:
        report.outcome, report.longrepr = "failed", f"{reason} (a failure under --no-skips)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keep the tests' threads and undo data out of the developer's own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_STATE_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        patch.delenv("FERRULE_MODEL", raising=False)
        yield


@pytest.fixture(scope="session")
def llama_server():
    """A real llama.cpp server with Granite 4.0 350M. It has `url` (without /v1) and `key`."""
    from ferrule.models.local.server import start

    return start("tiny", 8192, 1)
