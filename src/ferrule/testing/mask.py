"""Taking secrets, and the values that a test ignores, out of a transcript."""

import json
import os
import re
from collections.abc import Iterable

from ferrule.core.text import is_secret, redact
from ferrule.testing.chain import Chain, Piece
from ferrule.testing.transcript import Transcript

IGNORED = "<ignored>"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|PASS|PASSWD)$|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_SHAPE = re.compile(
    r"""(?:\b|(?<=\\[nrt]))  # in JSON, a line starts after a letter
    (?: (?:sk|xai|glpat|xox[abp])-(?=[\w-]{0,64}\d)[\w-]{20,}
      | (?:gh[opsu]|github_pat|gsk|hf|npm|[sr]k_live|[sr]k_test)_(?=[A-Za-z\d]{20})\w{24,}
      | AIza[\w-]{35}
      | A[KS]IA[A-Z\d]{16}
      | eyJ[\w-]{8,500}\.eyJ[\w-]+\.[\w-]+  # a JSON Web Token
      | (?<=Bearer\ )(?=[\w.+/-]{0,64}\d)[\w.+/=-]{16,}
    )
    | (?<=://)[\w.%-]*:(?=[^\s/@"]{0,64}\d)[^\s/@"]{8,200}(?=@)  # a password in an address
    | (?<=PRIVATE\ KEY-----)(?:[A-Za-z\d+/=\s]|\\[nr]){40,}""",
    re.VERBOSE,
)
# Earlier recordings hold the type that an image was given, which need not be the type of its bytes.
_IMAGE_SUBTYPE = re.compile(r"(?<=\[image)/[\w.+-]+(?= attached|, checksum )")


class Mask:
    """Masking twice changes nothing more. `empty` is the chain that the transcripts' chains grew from."""

    def __init__(self, empty: Chain) -> None:
        self._empty = empty
        self._secrets: list[str] = []
        self._patterns: list[re.Pattern[str]] = []
        self._labels: set[str] = set()
        self._forget()

    def _forget(self) -> None:
        self._pieces: dict[Piece, Piece] = {}
        self._chains = {self._empty: self._empty}

    def ignore(self, patterns: Iterable[str | re.Pattern[str]] = (), labels: Iterable[str] = ()) -> None:
        self._patterns += map(re.compile, patterns)
        self._labels.update(labels)
        self._forget()

    def hide(self, keys: Iterable[str]) -> bool:
        """Hide these keys, and those in the environment now. True if any of them is new."""
        found = {
            *keys,
            *(value for name, value in os.environ.items() if _SECRET_NAME.search(name) and is_secret(value)),
        }
        # As they are spelt inside arguments and results.
        found |= {json.dumps(key, ensure_ascii=escaped)[1:-1] for key in found for escaped in (True, False)}
        if found.issubset(self._secrets):
            return False
        self._secrets = sorted(found.union(self._secrets), key=len, reverse=True)
        self._forget()
        return True

    def without_secrets(self, text: str) -> str:
        return _SECRET_SHAPE.sub(lambda found: redact(found[0], [found[0]]), redact(text, self._secrets))

    def __call__(self, transcript: Transcript) -> Transcript:
        return Transcript(dict(map(self._piece, transcript.setup.items())), self.chain(transcript.messages))

    def chain(self, chain: Chain) -> Chain:
        return chain.fold(self._chains, lambda masked, link: masked.plus([self._piece(link.piece)]))

    def _piece(self, piece: Piece) -> Piece:
        return self._pieces.get(piece) or self._pieces.setdefault(piece, self._masked(*piece))

    def _masked(self, label: str, text: str) -> Piece:
        if label in self._labels:
            return label, IGNORED
        text = _IMAGE_SUBTYPE.sub("", self.without_secrets(text))
        for pattern in self._patterns:
            text = IGNORED.join(pattern.sub(lambda found: found[0] and IGNORED, part) for part in text.split(IGNORED))
        return label, text
