import os

import pytest

from ferrule.stores import PostgresStore
from tests.stores import services


@pytest.fixture
def address():
    return services.temporal()


@pytest.fixture
def dsn():
    with services.postgres() as dsn:
        yield dsn


@pytest.fixture
def store(dsn):
    return PostgresStore(dsn, lease=3)


@pytest.fixture
def name():
    """An agent's name, and so a task queue, that no other test uses."""
    return f"agent-{os.urandom(4).hex()}"


@pytest.fixture
async def temporal(address):
    from ferrule.temporal import connect

    return await connect(address, "default")
