import pytest

from tests.code.shop import Shop


@pytest.fixture
def shop():
    return Shop()
