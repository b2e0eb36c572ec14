"""An MCP server for the office's exchange rates. It stands in for a bank's, and needs no network."""

from typing import Literal

from ferrule.mcp import serve

EUROS = {"GBP": 1.15, "NOK": 0.085, "USD": 0.92}


def to_euro_cents(amount: float, currency: Literal["GBP", "NOK", "USD"]) -> int:
    """Convert an amount in a foreign currency to euro cents, at the office's rates."""
    return round(amount * EUROS[currency] * 100)


if __name__ == "__main__":
    serve(to_euro_cents, name="rates")
