"""Where this process loads code from. It may do so at any time, and outside the sandbox."""

import os
import sys
import sysconfig
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path


def paths() -> set[str]:
    """The interpreter, its packages, Ferrule and the script that was started."""
    found = [sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"), sysconfig.get_path("scripts")]
    found += [str(Path(__file__).parent.parent), getattr(sys.modules.get("__main__"), "__file__", None) or ""]
    return {os.path.realpath(path) for path in found if path}


def shadowed_by(path: str) -> str | None:
    """The module that a new file would stand in for. A script's folder comes first on the import path."""
    file = Path(path)
    if not path.endswith(tuple(all_suffixes())) or os.path.exists(path):
        return None
    stem = file.name.partition(".")[0]
    folder, module = (file.parent.parent, file.parent.name) if stem == "__init__" else (file.parent, stem)
    others = [entry for entry in sys.path if Path(entry).resolve() != folder]
    if len(others) == len(sys.path):
        return None
    return module if module in sys.stdlib_module_names or PathFinder.find_spec(module, others) else None
