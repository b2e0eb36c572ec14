"""What a sandboxed command needs from outside the workspace: compilers, interpreters and their variables.

All of it is learnt from the user's own environment. Nothing that a command can write is consulted: a link or a
pyvenv.cfg in the workspace could name any folder.
"""

import os
import pwd
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ferrule.workspace.files.root import within

SYSTEM = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/opt", "/sbin", "/sys", "/usr")
# Where version managers install. Their neighbours are left out: ~/.cargo and ~/.m2 also hold registry tokens.
_IN_HOME = (
    *(".pyenv", ".local/share/uv/python", ".local/lib", "anaconda3", "miniconda3", "miniforge3"),
    *(".nvm", ".volta", ".nodenv", ".fnm", ".local/share/fnm", ".bun/bin", ".deno/bin"),
    *(".rustup", ".cargo/bin", ".cargo/registry", "go/pkg/mod", ".rbenv", ".sdkman/candidates", ".m2/repository"),
    *(".asdf", ".tool-versions", ".local/share/mise"),
)
_ROOT_VARIABLES = (
    *("PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "NVM_DIR", "VOLTA_HOME", "RUSTUP_HOME", "RBENV_ROOT"),
    *("GOROOT", "JAVA_HOME", "DOTNET_ROOT", "ASDF_DATA_DIR"),
)
_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ"),
    *("PYENV_VERSION", "PYTHONPATH", "NODE_PATH", "RUSTUP_TOOLCHAIN", "DEVELOPER_DIR", "SDKROOT", *_ROOT_VARIABLES),
)
# No one is there to page or to answer.
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "GIT_EDITOR"), "false"),
    **dict.fromkeys(("GIT_TERMINAL_PROMPT", "GIT_OPTIONAL_LOCKS"), "0"),
    **dict.fromkeys(("NO_COLOR", "PYTHONUNBUFFERED"), "1"),
    "TERM": "dumb",
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
_GIT_IDENTITY = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
# How this machine reaches the network.
_ONLINE = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "npm_config_registry", "GOPROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
)
# With no network, to try again only wastes a minute. Pip names the cause only when it retries.
_OFFLINE = {
    **dict.fromkeys(("npm_config_fetch_retries", "UV_HTTP_RETRIES", "CARGO_NET_RETRY"), "0"),
    "PIP_RETRIES": "1",
}


def variables(has_network: bool) -> dict[str, str]:
    """A list of what may pass, since there is no telling a secret by its name."""
    passed = {name: os.environ[name] for name in (*_VARIABLES, *_GIT_IDENTITY) if name in os.environ} | _UNATTENDED
    if not has_network:
        return passed | _OFFLINE
    online = {name: os.environ[name] for name in _ONLINE if name in os.environ}
    return passed | {name: value for name, value in online.items() if "@" not in value}  # it would hold a password


def home() -> str:
    """Where bubblewrap puts a command's throwaway home. Toolchains look for their files in the real one's place."""
    path = os.path.realpath(os.path.expanduser("~"))
    return path if os.path.isdir(path) and path not in ("/", *SYSTEM) else "/tmp"


def link_into(folder: Path) -> None:
    """Make a throwaway home in another place, from which the real one's toolchains are found."""
    folder.mkdir()
    for name in _IN_HOME:
        if (real := Path(home(), name)).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(real)


def homes() -> set[str]:
    found = [os.path.expanduser("~")]
    with suppress(KeyError):
        found.append(pwd.getpwuid(os.getuid()).pw_dir)
    return {spelling for home in found if os.path.isdir(home) for spelling in (home, os.path.realpath(home))}


def find_program(name: str, writable: Sequence[str]) -> str | None:
    """A program for Ferrule itself to run, so never one that a command could have put there."""
    for folder in _on_path(writable):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK) and _is_trusted(path, writable):
            return path
    return None


def roots(writable: Sequence[str]) -> set[str]:
    """The folders to show, read-only. None of them holds a home folder or the workspace."""
    own = homes()
    found = {sys.prefix, sys.base_prefix, *(os.environ.get(name, "") for name in _ROOT_VARIABLES)}
    found |= {os.path.join(home, name) for home in own for name in _IN_HOME}
    for folder in _on_path(writable):
        if folder.startswith("/usr/local/") or not any(within(folder, system) for system in SYSTEM):
            for each in {folder, *_linked_folders(folder, writable)}:
                found |= {each, _installation(each)}
    trusted = [path for path in found if _is_trusted(path, writable) and os.path.exists(path)]
    return {
        spelling
        for path in trusted
        if not any(within(other, os.path.realpath(path)) for other in (*own, *writable, "/tmp"))
        for spelling in (os.path.normpath(path), os.path.realpath(path))
    }


def _on_path(writable: Sequence[str]) -> list[str]:
    return [os.path.normpath(folder) for folder in os.get_exec_path() if _is_trusted(folder, writable)]


def _is_trusted(path: str, writable: Sequence[str]) -> bool:
    """Whether no step on the way to `path` lies where a command can write."""
    if not os.path.isabs(path):
        return False
    step = os.path.normpath(path)
    while step != (parent := os.path.dirname(step)):
        if any(within(os.path.realpath(step), folder) for folder in writable):
            return False
        step = parent
    return True


def _linked_folders(folder: str, writable: Sequence[str]) -> Iterator[str]:
    """Where the links in a folder of programs lead, as from ~/.local/bin to a tool's own environment."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            path = entry.path
            while os.path.isfile(path) and os.path.islink(path):
                path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
                if not _is_trusted(os.path.dirname(path), writable):
                    break
                if os.path.basename(parent := os.path.dirname(path)) == "bin":
                    yield parent


def _installation(folder: str) -> str:
    """The folder above `bin`, if it looks like an installed program and not like a project or ~/.local."""
    parent, base = os.path.split(folder)
    has_library = os.path.isdir(f"{parent}/lib") and not os.path.exists(f"{parent}/.git")
    return parent if base == "bin" and has_library and os.path.basename(parent) != ".local" else folder
