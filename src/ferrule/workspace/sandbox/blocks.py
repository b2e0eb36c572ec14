"""Telling from a failed command's output that the sandbox was in its way, and what the model can do about it."""

import os
import re
from typing import Literal

from ferrule.workspace.files import settings_files
from ferrule.workspace.files.root import Root, escaped
from ferrule.workspace.sandbox.mounts import Confinement, SandboxView

Block = Literal["network", "write", "read", "proc"]
_TAIL = 20_000  # characters of the output that are looked at
_NO_NETWORK = re.compile(
    r"EAI_AGAIN|ENOTFOUND|ENETUNREACH|Network is unreachable|Temporary failure (in name resolution|resolving)|"
    r"Could(n't| not) resolve (host|proxy)|Name or service not known|nodename nor servname|dns error|"
    r"no such host|UnknownHostException|Failed to resolve '",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"ECONNREFUSED|Connection refused|(Failed to|Could(n't| not)) connect to", re.IGNORECASE)
_NOT_WRITTEN = re.compile(r"^.*(?:Read-only file system|EROFS|resource busy|EBUSY).*$", re.IGNORECASE | re.MULTILINE)
_NOT_FOUND = re.compile(r"^.*(?:No such file|ENOENT|not found|cannot find).*$", re.IGNORECASE | re.MULTILINE)
_PATH = re.compile(r"(?<![\w/.:])(?:~|\.\.)?/[\w.@+/-]*\w")
_AGAIN = "If it is needed, run the command again with {} and a reason."


def find_blocks(
    root: Root,
    view: SandboxView,
    confinement: Confinement,
    has_network: bool,
    has_proc: bool,
    command: str,
    output: str,
) -> dict[Block, str]:
    output = output[-_TAIL:]
    blocks: dict[Block, str] = {}
    if not has_network and _NO_NETWORK.search(output):
        blocks["network"] = f"The sandbox has no network. {_AGAIN.format('network=true')}"
    elif not has_network and _REFUSED.search(output):
        blocks["network"] = (
            "The sandbox reaches only servers that this command started, or that you started with background=true "
            f"and no network. {_AGAIN.format('network=true')}"
        )
    if lines := _NOT_WRITTEN.findall(output):
        blocks["write"] = _why_not_written(root, confinement, "\n".join(lines))
    elif os.geteuid() == 0 and re.search("Permission denied|EACCES", output) and os.stat(root.path).st_uid != 0:
        blocks["write"] = (
            "The sandbox takes away root's privileges, and the workspace belongs to another user. "
            "Ask the user to run Ferrule as its owner."
        )
    missing = "\n".join(_NOT_FOUND.findall(output))
    hidden = _hidden_path(root, view, missing) or _named_secret(view, f"{command}\n{output}")
    if "not a git repository" in output and (top := root.repository.checkout) and view.access(top) == "hidden":
        hidden = top
    if hidden:
        advice = _AGAIN.format(f'read=["{escaped(hidden)}"]')
        blocks["read"] = f"The sandbox hides {escaped(hidden)}. {advice}"
    if not has_proc and re.search(r"/proc\b|/dev/(fd|std)", output):
        blocks["proc"] = "On this machine the sandbox has no /proc, and so no /dev/fd. Find another way."
    return blocks


def _why_not_written(root: Root, confinement: Confinement, errors: str) -> str:
    if confinement.read_only:
        return "The sandbox lets nothing be changed, since the workspace is in read-only mode."
    if any(map(settings_files.is_inside, re.findall(r"[\w./-]+", errors.replace(root.prefix, "")))):
        return "The sandbox keeps the project's settings, skills and server files read-only. Ask the user."
    if control := re.search(r"\.git/(config|hooks)\b", errors):
        paths = f'write=[".git", "{root.repository.git_folder() or ".git"}/{control[1]}"]'
        return f"The sandbox keeps git's {control[1]} read-only. {_AGAIN.format(paths)}"
    if ".git/" in errors:
        paths = 'write=[".git"]'
        return f"The sandbox keeps .git read-only. {_AGAIN.format(paths)}"
    return f"The sandbox lets only the workspace be changed, less secrets files. {_AGAIN.format('write=[the path]')}"


def _hidden_path(root: Root, view: SandboxView, errors: str) -> str | None:
    for named in _PATH.findall(errors)[:100]:
        path = os.path.normpath(os.path.join(root.path, os.path.expanduser(named)))
        is_own = path == "/tmp" or path.startswith(("/proc/", "/dev/"))  # the sandbox has others by these names
        if view.access(path) == "hidden" and not is_own and os.path.exists(path) and not root.is_private(path):
            return path
    return None


def _named_secret(view: SandboxView, text: str) -> str | None:
    named = {os.path.basename(word) for word in re.findall(r"[\w./-]+", text) if "." in word}
    return min((path for path in view.secrets if os.path.basename(path) in named), key=len, default=None)
