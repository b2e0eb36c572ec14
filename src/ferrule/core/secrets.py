"""Which text is a secret, and taking it out of whatever leaves the process.

A secret that is known by its value (a secret variable's, or a key in a config) leaves all text: `redact`.
One that is known only by its shape leaves errors and logs too: `redact_error`. It stays in an ordinary result,
since a tool may exist to read or to make such text.
"""

import json
import logging
import os
import re
import traceback
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from ferrule.core.text import valid_unicode

REMOVED = "[key removed]"
_SHORTEST = 8

# Patterns are compiled on first use, by `re`'s own cache.
_SECRET_VARIABLE = r"(?i)(KEY|TOKEN|PASS|PASSWD)$|SECRET|PASSWORD"
# A header, a query parameter or a server's setting. Its value leaves only what Ferrule says of that server.
_CREDENTIAL_FIELD = r"(?i)key|token|secret|passw|auth|credential|cookie"
# A tool's parameter. `keyword` and `author` are ordinary ones.
_SECRET_PARAMETER = r"(?i)key$|token$|secret|passw|credential|auth(?!or$)|dsn"
_SECRET_DEFAULT = r"(?i)(key|token|secret|password|authorization)'?[=:]|bearer |://[^/@]*:[^/@]*@"

_PATH = r"(~|\.\.?|/[\w .@-]+)(/[\w .@-]+)+/?|[A-Za-z]:[\\/][\w .@\\/-]+|[\w.-]+(/[\w.-]+)+\.[a-z]{2,4}"
_PLAIN = r"[A-Za-z0-9_.-]+"  # which no format escapes
_BASE64 = r"(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/=]{20,}"
_WORDS = r"[A-Za-z][a-z]{0,13}([_ .-][A-Za-z][a-z]{0,13})+"
_MAY_BE_CHOSEN = r"(?i)api|access|auth|crypt|master|pass|private|secret|sign|token"  # by a person, and so be words

_KNOWN_SHAPES = r"""(?x)
    (?:\b|(?<=\\[nrt]))  # in JSON, a line starts after a letter
    (?: (?:sk|xai|glpat|xox[abp])-(?=[\w-]{0,64}\d)[\w-]{20,}
      | (?:gh[opsu]|github_pat|gsk|hf|npm|[sr]k_live|[sr]k_test)_(?=[A-Za-z\d]{20})\w{24,}
      | AIza[\w-]{35}
      | A[KS]IA[A-Z\d]{16}
      | eyJ[\w-]{8,500}\.eyJ[\w-]+\.[\w-]+  # a JSON Web Token
      | (?<=Bearer\ )(?=[\w.+/-]{0,64}\d)[\w.+/=-]{16,}
    )
    | (?<=://)[\w.%-]*:(?=[^\s/@"]{0,64}\d)[^\s/@"]{8,200}(?=@)  # a password in an address
    | (?<=PRIVATE\ KEY-----)(?:[A-Za-z\d+/=\s]|\\[nr]){40,}"""
# Known by what stands before them, which the first group keeps.
_LIKELY_SHAPES = r"""(?xi)
    ( :// ) [\w.%+-]{0,100} : (?!\d+[/?]) [^\s"]{1,200} (?=@)  # not a port
    | ( (?:password|passwd|\bpwd)= ) [^\s&;,'"()\[\\]{1,200}+ (?![,()\[])  # not a line of code
    | ( authorization\\?['"]?[:=,]\ ?b?\\?['"]?(?:basic|bearer|token|bot)\  ) [\w.+/=~-]{8,}
    | ( (?:[?&](?:key|sig|auth) | (?:api|access|account|private|subscription)[_-]?key
          | token | secret | signature | password)
        \\?['"]?(?:=|:\ ?)\\?['"]? ) (?=[\w.+/%~:-]{0,64}\d) [\w.+/=%~:-]{8,}
    | ( \bcookie\\?['"]?:\ ?\\?['"]? ) [\w.-]{1,64}= [^\n'"\\]{8,4096}
    | ( \bcurl\b [^\n]{0,300}? [\s'"](?:-u|--user) (?:\ |['"],\ ['"]) ) [^\s:'"]{1,100} : [^\s'"]{1,200}
    | ( --(?:password|token|api-key) (?:\ |['"],\ ['"]) ) (?=[^\s'"]{0,64}\d) [^\s'"]{8,200}
    | ( /bot ) \d{6,12}:[\w-]{20,}  # Telegram
    | ( hooks\.slack\.com/services/ | /api/webhooks/ ) [\w/-]{20,}"""


def is_secret(value: str) -> bool:
    """Tell a key from a placeholder such as "ollama" or "not-needed"."""
    return len(value) >= 16 or (len(value) >= _SHORTEST and any(character.isdigit() for character in value))


def is_credential_field(name: str) -> bool:
    """Whether a header, a query parameter or a server's setting of this name carries a credential."""
    return bool(re.search(_CREDENTIAL_FIELD, name))


def is_secret_default(parameter: str, default: Any) -> bool:
    """Whether a parameter's default must be kept out of the schema that the model sees."""
    if not isinstance(default, str | dict | list | tuple) or not default:
        return False
    text = str(default)
    if re.search(_SECRET_PARAMETER, parameter) or re.search(_SECRET_DEFAULT, text):
        return True
    if not is_secret(text):
        return False
    return any(
        value in text and is_secret(value)
        for name, value in os.environ.items()
        if re.search(_SECRET_PARAMETER, name) or re.search(_SECRET_VARIABLE, name)
    )


def secret_variables() -> tuple[tuple[str, str], ...]:
    """The names and values of the variables that are named like secrets, as they are now."""
    names = _secret_names(tuple(iter(os.environb if os.supports_bytes_environ else os.environ)))  # bytes are faster
    return tuple([(name, os.environ.get(name, "")) for name in names]) if names else ()


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without these secrets and the environment's, and as valid Unicode."""
    variables = secret_variables() if len(text) >= _SHORTEST else ()
    return valid_unicode(remove(text, _all_spellings(variables, tuple(secrets))))


def redact_error(text: str, secrets: Iterable[str] = ()) -> str:
    """As `redact`, and also without whatever has the shape of a secret."""
    return remove_likely_shapes(remove_known_shapes(redact(text, secrets)))


def remove(text: str, secrets: Iterable[str]) -> str:
    """The text without exactly these strings. The longest goes first, as another may be its start."""
    if found := [secret for secret in secrets if secret in text]:
        for secret in sorted(found, key=len, reverse=True):
            text = text.replace(secret, REMOVED)
    return text


def remove_known_shapes(text: str) -> str:
    return re.sub(_KNOWN_SHAPES, REMOVED, text)


def remove_likely_shapes(text: str) -> str:
    return re.sub(_LIKELY_SHAPES, lambda found: found[found.lastindex or 0] + REMOVED, text)


def spellings(secret: str) -> set[str]:
    """A secret as it is written in plain text, JSON, a `repr`, an address and a page."""
    if re.fullmatch(_PLAIN, secret):
        return {secret}
    import html

    quoted = [json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)]
    data = secret.encode(errors="backslashreplace")
    encoded = [quote(data), quote(data, safe=""), quote_plus(data), html.escape(secret)]
    return {secret, *(text[1:-1] for text in quoted), *encoded}


def redact_record(record: logging.LogRecord) -> bool:
    """A filter for a logger. A traceback that holds a secret becomes part of the message, without it."""
    text = record.getMessage()
    if record.exc_info and record.exc_info[1]:
        text += "\n" + "".join(traceback.format_exception(record.exc_info[1]))
    if (clean := redact_error(text)) != text:
        record.msg, record.args, record.exc_info = clean, None, None
    return True


@lru_cache(maxsize=1)
def _secret_names(names: tuple[str | bytes, ...]) -> list[str]:
    return [name for name in map(os.fsdecode, names) if re.search(_SECRET_VARIABLE, name)]


@lru_cache(maxsize=64)
def _all_spellings(variables: tuple[tuple[str, str], ...], secrets: tuple[str, ...]) -> set[str]:
    values = [value.strip() for name, value in variables if _holds_secret(name, value.strip())]
    return {spelling for secret in (*values, *secrets) if secret for spelling in spellings(secret)}


def _holds_secret(name: str, value: str) -> bool:
    """Not so SSH_KEY=~/.ssh/id_ed25519 or SORT_KEY=last_modified_date."""
    if not is_secret(value) or (re.fullmatch(_PATH, value) and not re.fullmatch(_BASE64, value)):
        return False
    return bool(re.search(_MAY_BE_CHOSEN, f"{name}={value}") or not re.fullmatch(_WORDS, value))
