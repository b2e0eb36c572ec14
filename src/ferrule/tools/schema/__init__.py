"""From a function's signature and docstring to a JSON Schema, and from checked JSON back to its arguments."""
