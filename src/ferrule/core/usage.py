"""What requests cost. The price list is an extra, and is loaded only when a cost is asked for."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from ferrule.core.errors import ConfigError, MissingExtra
from ferrule.core.messages import Usage


class Totals:
    """The sum of some requests. `input_tokens` includes those read from and written to the cache."""

    def __init__(self, requests: Iterable[Usage]) -> None:
        self.each = tuple(requests)

    @property
    def requests(self) -> int:
        return len(self.each)

    @property
    def input_tokens(self) -> int:
        return sum(usage.input_tokens for usage in self.each)

    @property
    def output_tokens(self) -> int:
        return sum(usage.output_tokens for usage in self.each)

    @property
    def cache_read_tokens(self) -> int:
        return sum(usage.cache_read_tokens for usage in self.each)

    @property
    def cache_write_tokens(self) -> int:
        return sum(usage.cache_write_tokens for usage in self.each)

    @property
    def hosted_calls(self) -> int:
        return sum(usage.hosted_calls for usage in self.each)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @cached_property
    def cost(self) -> float | None:
        """In US dollars; `None` if a model has no known price or the extra `prices` is not installed."""
        try:
            return sum(map(cost_of, self.each), 0.0)
        except ConfigError:
            return None

    def __repr__(self) -> str:
        names = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        return f"Totals({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


@lru_cache(maxsize=4096)  # a cost limit adds the turn up before each request
def cost_of(usage: Usage) -> float:
    """The request's cost in US dollars. Raises `ConfigError` if it cannot be known."""
    if usage.cost is not None:
        return usage.cost
    try:
        import genai_prices
    except ImportError:
        raise MissingExtra("A cost limit", "prices") from None
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    try:
        tokens = genai_prices.Usage(
            # Some gateways leave cached tokens out of the input, which shows when there are more of them.
            input_tokens=usage.input_tokens + (cached if cached > usage.input_tokens else 0),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            web_searches=usage.web_searches or None,
        )
        return float(genai_prices.calc_price(tokens, usage.model, provider_id=usage.provider or None).total_price)
    except (LookupError, ValueError):
        raise ConfigError(
            f"No price is known for the model {usage.model!r}, so a cost limit cannot be kept. Limit tokens instead."
        ) from None
