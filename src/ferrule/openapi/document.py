"""A spec as JSON that is decoded only where it is looked at. Most of a large one describes responses, and never is."""

import codecs
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from ferrule.core.errors import ConfigError

MAX_SPEC_BYTES = 200_000_000
_MAX_HOPS = 50  # from one `$ref` to the next
_CHUNK = 1 << 16
_LOOKS_LIKE_JSON = re.compile(rb'\s*\{\s*["}]')
_KINDS: dict[type, str] = {dict: "a mapping", list: "a list", str: "text"}
_FIELDS = "parameters requestBody content schema required style explode type properties items enum servers basePath"
_SPELLINGS = {name.lower(): name for name in _FIELDS.split()}
_decode_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode

T = TypeVar("T")


class SpecError(Exception):
    """A fault at `place`, a JSON pointer such as "#/paths/~1pets/get"."""

    def __init__(self, place: str, problem: str) -> None:
        steps = map(_unescaped, place.split("/")[1:])
        super().__init__(f"{'.'.join(steps) or 'the top level'}: {problem}")


class Document:
    """`name` is how messages refer to it. Raises `ConfigError` unless it is a Swagger 2.0 or OpenAPI 3 spec."""

    url = ""  # where it was fetched from, if it was

    def __init__(self, json: bytes, name: str) -> None:
        self.name = name
        try:
            top = _decode_level(json)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ConfigError(f"{name}{_line_of(error, json)}: {error}.") from None
        if not isinstance(top, dict) or not ("openapi" in top or "swagger" in top):
            raise ConfigError(f'{name} is not an OpenAPI spec: it has no field "openapi" or "swagger" at the top.')
        self._levels: dict[str, Any] = {"#": top}  # by place, each decoded one level deep
        field = "openapi" if "openapi" in top else "swagger"
        version = bytes(top[field]).decode().strip('" ')
        if not re.fullmatch(r"3(\.\d.*)?" if field == "openapi" else r"2(\.0.*)?", version):
            raise ConfigError(f"{name}, {field}: the version is {version!r:.40}. Swagger 2.0 and OpenAPI 3 are read.")
        self.is_swagger = field == "swagger"
        self.has_full_json_schema = not self.is_swagger and not re.fullmatch(r"3(\.0.*)?", version)

    @classmethod
    def from_mapping(cls, spec: Mapping[str, Any], name: str = "The spec") -> Self:
        try:
            return cls(msgspec.json.encode(dict(spec)), name)
        except (TypeError, UnicodeError, RecursionError) as error:
            raise ConfigError(f"{name} cannot be read as JSON: {error}.") from None

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        """JSON or YAML, whatever the file is called."""
        if len(data) > MAX_SPEC_BYTES:
            raise ConfigError(f"{name} is larger than {MAX_SPEC_BYTES:,} bytes.")
        data = data.removeprefix(codecs.BOM_UTF8)
        try:  # in pieces, since the whole as text would take up to four times its size
            for _ in codecs.iterdecode((data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK)), "utf-8"):
                pass
        except UnicodeDecodeError:
            raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        if _LOOKS_LIKE_JSON.match(data):
            return cls(data, name)
        from ferrule.openapi.yaml_reader import read_yaml

        spec = read_yaml(data.decode(), name)
        return cls.from_mapping(spec if isinstance(spec, dict) else {}, name)

    def members(self, place: str) -> dict[str, Raw]:
        """The mapping at `place`, with its values not yet decoded. Empty if there is none."""
        return expect(self._level(place), dict, place)

    def get(self, place: str) -> Any:
        """The whole value at `place`, or `None`."""
        raw = self._raw(place)
        return None if raw is None else decode(raw, place)

    def target(self, reference: Any, place: str) -> str:
        """Where the `$ref` at `place` leads."""
        if not isinstance(reference, str) or not reference.startswith("#/"):
            problem = "is not a place in this file. Other files are not fetched: bundle the spec into one"
            raise SpecError(place, f"the $ref {reference!r:.200} {problem}")
        if self._raw(reference) is None:
            raise SpecError(place, f"the $ref {reference!r:.200} leads nowhere")
        return reference

    def follow(self, value: Any, place: str) -> tuple[dict[str, Any], str]:
        """The mapping that `value` is or refers to, and its place."""
        for _ in range(_MAX_HOPS):
            value = expect(value, dict, place)
            if "$ref" not in value:
                check_spelling(value, place)
                return value, place
            place = self.target(value["$ref"], place)
            value = self.get(place)
        raise SpecError(place, "its $ref leads round in a circle")

    def _raw(self, place: str) -> Raw | None:
        above, _, step = place.rpartition("/")
        parent, key = self._level(above), _unescaped(step)
        if isinstance(parent, list):
            return parent[int(key)] if key.isdecimal() and int(key) < len(parent) else None
        return parent.get(key) if isinstance(parent, dict) else None

    def _level(self, place: str) -> Any:
        if place not in self._levels:
            raw = self._raw(place)
            self._levels[place] = None if raw is None else _decode_level(raw)
        return self._levels[place]


def decode(raw: Raw, place: str) -> Any:
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError as error:  # a number out of range
        raise SpecError(place, str(error)) from None


def expect(value: Any, kind: type[T], place: str) -> T:
    """The value if it is of that kind, or an empty one if it is missing."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise SpecError(place, f"this must be {_KINDS[kind]}, not {_KINDS.get(type(value)) or repr(value)}")
    return value


@lru_cache(1024)
def misspelling(key: str) -> str | None:
    """What is wrong, if the key is a field that shapes requests, hidden by another letter case."""
    meant = _SPELLINGS.get(key.lower().strip(), key)
    return None if meant == key else f"{key!r} must be spelled {meant}"


def check_spelling(keys: Iterable[str], place: str) -> None:
    for key in keys:
        if problem := misspelling(key):
            raise SpecError(place, problem)


def is_true(value: Any) -> bool:
    """Many specs are written by hand, or for YAML 1.1."""
    return value is True or (isinstance(value, str) and value.lower() in ("true", "yes", "on"))


def inside(place: str, key: str) -> str:
    return f"{place}/{key.replace('%', '%25').replace('~', '~0').replace('/', '~1')}"


def _unescaped(step: str) -> str:
    return unquote(step).replace("~1", "/").replace("~0", "~")


def _line_of(error: Exception, json: bytes) -> str:
    """msgspec gives the place only as an offset, in its message."""
    if not (offset := re.search(r"\(byte (\d+)\)", str(error))):
        return ""
    line = json.count(b"\n", 0, int(offset[1])) + 1
    return f", line {line}"
