import pytest

from ferrule import Limits
from ferrule.errors import ConfigError


@pytest.mark.parametrize("name", ["steps", "tokens", "result_size", "parallel", "depth", "corrections"])
@pytest.mark.parametrize("value", [1e4, 2.5, "5", True, -1, float("nan")])
def test_a_count_must_be_an_int(name, value):
    with pytest.raises(ConfigError, match=f"Limits.{name} must be"):
        Limits(**{name: value})


@pytest.mark.parametrize("name", ["cost", "seconds"])
def test_an_amount_is_any_positive_number(name):
    assert [getattr(Limits(**{name: value}), name) for value in (2, 0.5, None)] == [2, 0.5, None]
    for value in ("5", True, 0, float("nan")):
        with pytest.raises(ConfigError, match=f"Limits.{name} must be"):
            Limits(**{name: value})
