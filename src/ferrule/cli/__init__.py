"""The `ferrule` command. A command's module is imported only when it runs, so that help comes at once."""

import sys
from importlib.util import find_spec


def main() -> None:
    if not all(map(find_spec, ("click", "prompt_toolkit", "rich"))):
        from ferrule.core.errors import MissingExtra

        sys.exit(f"ferrule: {MissingExtra('The command line', 'cli')}")
    from ferrule.cli.app import start

    sys.exit(start(sys.argv[1:]))
