"""Telling media types apart, and choosing among them."""

from collections.abc import Iterable

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
_RANKS = {JSON: 0, "application/merge-patch+json": 1, FORM: 3, MULTIPART: 4, "*/*": 5}
_OTHER_JSON, _OTHER = 2, 6


def essence(media_type: str) -> str:
    """Without parameters such as the charset."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def preferred(media_types: Iterable[str]) -> str:
    """The one that a model can most surely fill in."""
    return min(media_types, key=lambda each: _RANKS.get(essence(each), _OTHER_JSON if is_json(each) else _OTHER))
