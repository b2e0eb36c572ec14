"""Which files hold secrets. Reading, searching and the sandbox all ask here."""

import re
from collections.abc import Iterable
from fnmatch import translate
from os.path import isfile
from unicodedata import normalize

from ferrule.core.errors import ConfigError

FOLDERS = (".aws", ".azure", ".gnupg", ".kube", ".ssh")
FILES = (
    *(".env", ".env.*", ".env-*", ".env_*", ".env~", "*.env", ".envrc", ".dev.vars"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".htpasswd", ".vault-token"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.key", "*.pem", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk", "*.kdbx"),
    *("credentials", "credentials.json", "credentials.toml", "client_secret*.json", "service?account*.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "kubeconfig"),
    *("*.tfvars", "*.tfstate", "*.tfstate.backup"),
)
_PUBLIC = ("*.example", "*.sample", "*.template", "*.dist", "example.env", "sample.env", "*.pub")
_MAX_BUNDLE = 1 << 20
_MAX_OPTIONS = 10_000
_NPM_OPTION = re.compile(r"|[#;].*|[\w@:\[\]-]+ *=.*")
# A registry's address may hold a token too, before its host or in its path.
_NPM_CREDENTIAL = re.compile(r"auth|token|pass|secret|key|otp|//(?![\w.:-]+/?(\s|$))|\w{32}", re.IGNORECASE)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)", re.IGNORECASE)


class SecretFiles:
    """`extra` holds the user's own patterns, which match the name of a file or of a folder."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        spellings = (normalize(form, pattern) for pattern in extra for form in ("NFC", "NFD"))
        self._patterns = tuple(dict.fromkeys(spellings))
        for pattern in self._patterns:
            if "/" in pattern:
                raise ConfigError(
                    f"A secrets pattern matches the name of a file or a folder, so {pattern!r} cannot hold /."
                )
        self._extra = _any_of(self._patterns).match
        self._public = _any_of(_PUBLIC).match
        self.matches_file = _any_of((*FILES, *self._patterns)).match
        self.is_folder = _any_of((*FOLDERS, *self._patterns)).match

    def git_attributes(self) -> str:
        """Lines that keep secrets out of git's diffs, where one that is tracked and hidden would show as removed."""
        folders = (f"**/{name}/**" for name in (*FOLDERS, *self._patterns))
        hidden = "-diff filter=hidden"
        rules = ((FILES, hidden), (_PUBLIC, "!diff !filter"), ((*folders, *self._patterns), hidden))
        return "".join(f'"{pattern}" {attribute}\n' for patterns, attribute in rules for pattern in patterns)

    def is_path(self, path: str, top: str = "/") -> bool:
        """An absolute path is known by each of its names below `top`."""
        names = path.removeprefix(top).split("/")
        return any(map(self.is_folder, names)) or self.is_file(path, names[-1])

    def is_file(self, path: str, base: str) -> bool:
        """A file is known by its last name, `base`. The full `path` is opened only for a doubtful one."""
        if not self.matches_file(base):
            return False
        return bool(self._extra(base)) or not (
            self._public(base) or _only_certificates(path) or _only_npm_options(path)
        )


def _only_npm_options(path: str) -> bool:
    """Many projects commit an .npmrc with no token in it, and install differently without it."""
    if not path.endswith("/.npmrc") or not isfile(path):
        return False
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_OPTIONS)
    except OSError:
        return False
    is_plain = all(_NPM_OPTION.fullmatch(line.strip()) for line in text.split("\n"))
    return len(text) < _MAX_OPTIONS and is_plain and not _NPM_CREDENTIAL.search(text)


def _only_certificates(path: str) -> bool:
    """Bundles such as certifi's share their suffix with private keys, and TLS fails without them."""
    if not path.endswith(".pem") or not isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BUNDLE)
    except OSError:
        return False
    return len(data) < _MAX_BUNDLE and b"-----BEGIN CERTIFICATE" in data and b"PRIVATE KEY" not in data
