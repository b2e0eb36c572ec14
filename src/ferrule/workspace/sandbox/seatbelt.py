"""The sandbox of macOS."""

import os
from pathlib import Path

from ferrule.workspace.sandbox.mounts import Mounts

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """
(version 1)
(deny default)
(allow process-exec process-fork file-map-executable sysctl-read ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/System/Library") (subpath "/System/Cryptexes")
    (subpath "/System/Volumes/Preboot") (subpath "/Library/Apple") (subpath "/Library/Developer")
    (subpath "/Library/Frameworks") (subpath "/Library/Java") (subpath "/Applications/Xcode.app")
    (subpath "/private/var/db/timezone") (subpath "/private/var/select"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_NETWORK = """
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))
"""
_RULES = {
    "hidden": ["deny file-read* file-write*"],
    "read": ["allow file-read*", "deny file-write*"],
    "write": ["allow file-read* file-write*"],
}


def seatbelt_options(mounts: Mounts, network: bool) -> list[str]:
    """The last rule that matches decides. Paths go in as parameters, so that no name can add a rule."""
    profile = _BASE + _NETWORK if network else _BASE
    parameters = []
    resolved = {os.path.realpath(path): allowed for path, allowed in mounts.items()}
    for index, (path, allowed) in enumerate(sorted(resolved.items())):
        parameters += ["-D", f"P{index}={path}"]
        profile += "".join(f'({rule} (subpath (param "P{index}")))\n' for rule in _RULES[allowed])
    # Rules go by path, so a folder above one must not be renamed.
    above = {str(parent) for path in resolved for parent in Path(path, "_").parents}
    for index, path in enumerate(sorted(above)):
        parameters += ["-D", f"A{index}={path}"]
        profile += f'(deny file-write-unlink (literal (param "A{index}")))\n'
    # Resolving a path looks at each folder above it, hidden or not.
    return ["-p", profile + "(allow file-read-metadata)", *parameters, "--"]
