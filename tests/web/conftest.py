import pytest

from ferrule.stores import SQLiteStore
from tests.stores.conftest import location
from tests.web.shop import shop
from tests.web.support import Site

__all__ = ["location"]


@pytest.fixture
async def site(tmp_path):
    ledger = tmp_path / "ledger"
    async with Site(shop(SQLiteStore(tmp_path / "threads.db"), ledger), ledger, client_tools=["locate"]) as site:
        yield site
