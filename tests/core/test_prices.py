import pytest

from ferrule.core.usage import Totals
from ferrule.messages import Usage


def cost(*tokens, model="gpt-4.1"):
    return Totals([Usage(*tokens, model=model, provider="openai")]).cost


def test_cached_tokens_cost_less():
    assert cost(1_000_000, 0) == pytest.approx(2.0)
    assert cost(1_000_000, 0, 1_000_000) == pytest.approx(0.5)


def test_cached_tokens_that_a_server_left_out_of_the_input_are_added():
    assert cost(10, 10, 500) == cost(510, 10, 500)


def test_an_unknown_model_has_no_cost():
    assert cost(10, 10, model="home-made") is None
