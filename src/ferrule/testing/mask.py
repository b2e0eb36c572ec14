"""Taking secrets, and the values that a test ignores, out of a transcript."""

import re
from collections.abc import Iterable

from ferrule.core import secrets
from ferrule.core.text import valid_unicode
from ferrule.testing.chain import Chain, Piece
from ferrule.testing.transcript import Transcript

IGNORED = "<ignored>"
_FAILED_RESULT = re.compile(r"result of .* \(\w+\)")
# Earlier recordings hold the type that an image was given, which need not be the type of its bytes.
_IMAGE_SUBTYPE = re.compile(r"(?<=\[image)/[\w.+-]+(?= attached|, checksum )")


class Mask:
    """Masking twice changes nothing more. `empty` is the chain that the transcripts' chains grew from."""

    def __init__(self, empty: Chain) -> None:
        self._empty = empty
        self._secrets: set[str] = set()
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
        # A path or plain words in such a variable too, as earlier recordings are without them.
        values = [value for _, value in secrets.secret_variables() if secrets.is_secret(value)]
        found = {spelling for key in (*keys, *values) for spelling in secrets.spellings(key)}
        if found.issubset(self._secrets):
            return False
        self._secrets = self._secrets | found
        self._forget()
        return True

    def without_secrets(self, text: str) -> str:
        return secrets.remove_known_shapes(valid_unicode(secrets.remove(text, self._secrets)))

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
        if _FAILED_RESULT.fullmatch(label):  # what a run takes out of an error may be in an earlier recording
            text = secrets.remove_likely_shapes(text)
        for pattern in self._patterns:
            text = IGNORED.join(pattern.sub(lambda found: found[0] and IGNORED, part) for part in text.split(IGNORED))
        return label, text
