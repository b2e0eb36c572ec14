"""An HTTP API's operations as tools, from its Swagger 2.0 or OpenAPI 3 description."""

from importlib.util import find_spec

from ferrule.core.errors import MissingExtra

if not all(map(find_spec, ("uritemplate", "yaml"))):
    raise MissingExtra("OpenAPI", "openapi")

from ferrule.openapi.toolset import OpenAPI

__all__ = ["OpenAPI"]
