"""Where this process loads code from. It may do so at any time, and outside the sandbox."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from pkgutil import iter_modules
from traceback import walk_stack


def program_paths() -> set[str]:
    """The interpreter, its packages, Ferrule and the script that was started."""
    found = [sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"), sysconfig.get_path("scripts")]
    found += [str(Path(__file__).parents[1]), getattr(sys.modules.get("__main__"), "__file__", None) or ""]
    return {os.path.realpath(path) for path in found if path}


def _resolved(entry: str) -> str:
    """An entry of the import path. A relative one leads nowhere once the current folder has been deleted."""
    try:
        return os.path.realpath(entry)
    except FileNotFoundError:
        return ""


def shadowed_by(path: str) -> str | None:
    """The module that a new file would stand in for. A script's folder comes first on the import path."""
    file = Path(path)
    if not path.endswith(tuple(all_suffixes())) or os.path.exists(path):
        return None
    stem = file.name.partition(".")[0]
    folder, module = (file.parent.parent, file.parent.name) if stem == "__init__" else (file.parent, stem)
    others = [entry for entry in sys.path if _resolved(entry) != str(folder)]
    if len(others) == len(sys.path):
        return None
    return module if module in sys.stdlib_module_names or PathFinder.find_spec(module, others) else None


class _ImportGuard:
    """An import hook, for a module that appears in a folder of the import path where a model can write.

    It never stands in for an installed one, and only the program's own code can import it: a library that tries
    an optional dependency must not find it.
    """

    def __init__(self) -> None:
        self.known: dict[str, set[str]] = {}  # each folder's modules, from before the model could write

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        trusted = [entry for entry in sys.path if name in self.known.get(_resolved(entry), (name,))]
        if len(trusted) == len(sys.path):
            return None
        found, usual = PathFinder.find_spec(name, trusted), PathFinder.find_spec(name)
        if not (usual and usual.origin) or (found and found.origin == usual.origin):
            return None
        if not found and _is_library_importing():
            raise ModuleNotFoundError(f"{usual.origin} is not imported: a model may have written it.", name=name)
        return found


def _is_library_importing() -> bool:
    for frame, _ in walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__") or ""
        if module != __name__ and not module.startswith("importlib"):
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(frame.f_code.co_filename).parts)
            return is_installed or module.partition(".")[0] in (*sys.stdlib_module_names, "ferrule")
    return False


_guard = _ImportGuard()


def guard_imports(writable: Sequence[str]) -> None:
    """Nothing is installed unless the import path leads into one of these folders."""
    own = program_paths()
    for folder in map(Path, map(_resolved, sys.path)):
        holders = [each for each in (*writable, *own) if folder.is_relative_to(each)]
        if max(holders, key=len, default=None) in writable:
            _guard.known.setdefault(str(folder), {module.name for module in iter_modules([str(folder)])})
            if _guard not in sys.meta_path:
                sys.meta_path.insert(sys.meta_path.index(PathFinder), _guard)
