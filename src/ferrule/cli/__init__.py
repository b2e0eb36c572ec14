"""The `ferrule` command. A command's module is imported only when it runs, so that help comes at once."""

import gc
import sys
from importlib.util import find_spec


def main() -> None:
    if not all(map(find_spec, ("click", "prompt_toolkit", "rich"))):
        from ferrule.core.errors import MissingExtra

        sys.exit(f"ferrule: {MissingExtra('The command line', 'cli')}")
    # A short run is mostly imports, which make many objects and no garbage.
    gc.set_threshold(50_000)
    from ferrule.cli.app import start

    code = start(sys.argv[1:])
    gc.freeze()  # so that the exit does not search all those objects for cycles
    sys.exit(code)
