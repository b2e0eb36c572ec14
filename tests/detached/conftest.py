from tests.stores.conftest import location, store

__all__ = ["location", "store"]
