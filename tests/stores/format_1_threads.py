"""How format-1-threads.json.gz was made, with the source of release 921f977 on the path:

    python -m tests.stores.format_1_threads tests/stores/format-1-threads.json.gz

It holds the rows of `scenario` crashed at each of its appends, and what had taken effect by then. Never make it again.
"""

import asyncio
import gzip
import itertools
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ferrule.errors import StoreError
from ferrule.stores import SQLiteStore
from tests.stores import scenario
from tests.stores.services import sql
from tests.stores.test_crashes import Crashing


async def make(folder):
    path, ledger = folder / "threads.db", folder / "ledger"
    store = SQLiteStore(path)
    for at in itertools.count(1):
        with suppress(StoreError):
            reply = await scenario.finish(scenario.build(Crashing(store, at), ledger), f"t{at}")
            break
    return {
        "threads": sql(path, "SELECT id, name, length, ending, prompt, created, updated FROM ferrule_threads"),
        "entries": sql(path, "SELECT * FROM ferrule_entries"),
        "effects": list(scenario.logged(ledger, "did")),
        "finished": {
            "thread": reply.thread,
            "requests": reply.usage.requests,
            "export": await store.export(reply.thread),
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_bytes(gzip.compress(json.dumps(asyncio.run(make(Path(folder)))).encode()))
