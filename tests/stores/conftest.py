import pytest

from ferrule.stores import open_store
from tests.stores.services import postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "threads.db")
    else:
        with postgres() as dsn:
            yield dsn


@pytest.fixture
def store(location):
    return open_store(location)
