"""The pytest plugin. Every pytest run imports it, so it imports the rest of Ferrule only on use."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ferrule.testing.replay import Offline, Replay

_OFFLINE: "pytest.StashKey[Offline]" = pytest.StashKey()
_REPLAY: "pytest.StashKey[Replay]" = pytest.StashKey()
_NOT_PASSED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ferrule")
    group.addoption("--ferrule-record", action="store_true", help="record the tests that use `replay` again")
    group.addoption("--ferrule-offline", action="store_true", help="fail any test that makes a live model request")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ferrule_offline"):
        if config.getoption("ferrule_record"):
            raise pytest.UsageError("--ferrule-record needs the live requests that --ferrule-offline forbids.")
        from ferrule.testing.replay import Offline

        offline = config.stash[_OFFLINE] = Offline().__enter__()
        config.add_cleanup(offline.release)


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> Iterator["Replay"]:
    """Record the test's model replies on its first run, and play them back after that."""
    from ferrule.testing.replay import Replay

    replay = Replay(_recording_of(request.node), record=request.config.getoption("ferrule_record"))
    request.node.stash[_REPLAY] = replay.__enter__()
    yield replay
    replay.release()
    if replay.recording and _NOT_PASSED not in request.node.stash:
        replay.finish()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Check here rather than in the fixture's teardown, so that the test fails, with the diff and no traceback."""
    replay, offline = item.stash.get(_REPLAY, None), item.config.stash.get(_OFFLINE, None)
    if not (replay or offline):
        return (yield)
    try:
        result = yield
        if replay and not replay.recording:
            replay.finish()
    except (Exception, pytest.fail.Exception):
        if not _failure(replay, offline):
            raise
    if failure := _failure(replay, offline):
        pytest.fail(failure, pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Only the reports tell whether a test passed: a subtest or a unittest case fails without raising."""
    report = yield
    if not report.passed:
        item.stash[_NOT_PASSED] = True
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if offline := item.config.stash.get(_OFFLINE, None):
        offline.failure = None  # it was an earlier test's


def _failure(*active: "Replay | Offline | None") -> str:
    return next((str(each.failure) for each in active if each and each.failure), "")


def _recording_of(test: pytest.Item) -> Path:
    from ferrule.core.text import legal_name, tagged

    name = "-".join([*(node.name for node in test.listchain() if isinstance(node, pytest.Class)), test.name])
    plain = legal_name(name)
    return test.path.parent / "recordings" / test.path.stem / f"{plain if plain == name else tagged(plain, name)}.json"
