"""From text to words, and from a word to its stems, in any script and without being told the language.

The word lists are about language in general. Nothing in them is about a subject or a product.
"""

# ruff: noqa: SIM905

import re
import threading
import unicodedata
from itertools import pairwise

import Stemmer

# Words that say nothing of what a tool does.
ENGLISH_STOP_WORDS = frozenset(
    """
    a i about above after again against all also am an and any anything are as at be because been before being below
    between both but by can could did do does doing don during each either else few for from further had has have
    having he her here hers him his how however if in into is it its itself just let like ll may me might mine more
    most much must my myself no nor not of once only or other our ours over own please re same shall she should so
    some something such than that the their theirs them then there these they this those through to too until us ve
    very via was we were what when where whether which while who whom whose why will with within without would you
    your yours
    """.split()
)
# With those of Russian, Indonesian and Chinese.
STOP_WORDS = ENGLISH_STOP_WORDS.union(
    """
    а в и к о с у я
    бы вам вас во вот все вы где да для до его ее если есть же за из или их как какая какие какой ко когда ли мне меня
    мое можешь можете мои мой моя мы на над нам нас не но нужно об он она они от по под пожалуйста при со так также
    то ты хочу чем что чтобы эта эти это этот

    adalah akan aku anda apa apakah atau bagaimana berapa bisa bisakah dalam dan dapatkah dari dengan di ingin itu
    juga kami kamu ke kepada kita mau mohon oleh pada saya sebuah tentang tersebut tolong untuk yang

    的 了 吗 呢 吧 是 在 和 与 或 我 你 您 请 帮 把 给 这 那 个 一
    """.split()
)

# Words that any request or description may hold. A small catalogue cannot show by itself how common they are.
COMMON_WORDS = """
    able across additionally along around ask assist assistance available based best certain check current currently
    data detail different fetch finally find first gather get give given go good great help include info information
    interested kind know last lastly latest look make many need new next now obtain off on one out particular possible
    preferably provide really recent regarding related relevant request retrieve second see show specific sure take
    tell thing three today tool try two up use various want way well work
""".split()

# Words that the authors of tools use for one another.
SYNONYMS = [
    line.split()
    for line in """
    get fetch retrieve obtain read show view display
    list show enumerate
    search find look lookup query
    create make add new generate build
    update edit modify change set
    delete remove erase drop
    write save store
    run execute
    start begin launch
    stop halt terminate kill
    calculate compute
    recommend suggest
    buy purchase
    book reserve
    price cost
    info information detail
    folder directory dir
    image picture photo
    movie film
    database db
    repository repo
    """.strip().splitlines()
]

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, and Korean joins its particles to the word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not letters to `\w`
_TOKEN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]+|[{_INDIC}]+)+")
_RUN = re.compile(rf"[{_UNSPACED}]")
_ASCII_SPACES = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_HUMP = re.compile(r"(?<=[a-zа-яё])(?=[A-ZА-ЯЁ])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
# Writers leave these out at will: stress marks and Hebrew and Arabic vowels; Latin and Greek accents and ё's dots.
_LOOSE_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")
_ACCENTS = re.compile("(?<=[a-zα-ωе])[\u0300-\u036f]+")
_CONTRACTION = re.compile(r"(?<=\w)['’][sdmt]\b")
_LANGUAGES = {"CYRILLIC": "russian", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
# The Indonesian prefixes meN- and peN- swallow a root's first letter: kirim → mengirim, tulis → menulis.
_SWALLOWED = re.compile(r"[mp]e(ng|n|m)[aeiou]")
_RESTORED = {"ng": "k", "n": "t", "m": "p"}
_stemmers = threading.local()  # a stemmer keeps state while it works


def tokens(text: str) -> list[str]:
    """Runs of letters and digits, as written. This is the only step that sees all of a catalogue's text."""
    if text.isascii():
        return text.encode().translate(_ASCII_SPACES).decode().split()
    return _TOKEN.findall(_LOOSE_MARKS.sub("", unicodedata.normalize("NFKC", text)))


def query_tokens(query: str) -> list[str]:
    """A single letter may be a name, as C and R are, but not in "I'm" or "don't"."""
    return tokens(_CONTRACTION.sub("", query))


def parts(token: str) -> list[str]:
    """A token's words in order: `getHTTPStatus` has three."""
    if token.isascii() and token.isalpha() and token[1:].islower():
        return [token.lower()]
    if _is_unspaced(token):
        return [*token, *map("".join, pairwise(token))]
    return [_fold(part) for part in _HUMP.split(token)]


def words(token: str) -> list[str]:
    """What a token is found by. `GitHub` is also kept whole, since others write it `github`."""
    found = parts(token)
    if len(found) > 1 and not _is_unspaced(token):
        found.append("".join(found))
    return [word for word in found if word and word not in STOP_WORDS]


def bigrams(text: list[str]) -> list[str]:
    """Neighbouring words written as one. They match a phrase, and `node pool` to `nodepool`."""
    found = [part for token in text if not _is_unspaced(token) for part in parts(token) if part not in STOP_WORDS]
    return [first + second for first, second in pairwise(found)]


def split_name(name: str) -> str:
    """A name with spaces between its words."""
    return " ".join(_HUMP.sub(" ", token) for token in tokens(name))


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_RUN.match(word))


def stem(word: str) -> str:
    """By the main language of the word's script. English leaves other scripts as they are."""
    return _stem(_LANGUAGES.get(script(word), "english"), word)


def script(word: str) -> str:
    """Such as "LATIN", "CYRILLIC" or "CJK"."""
    return "LATIN" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]


def indonesian_roots(word: str) -> set[str]:
    """What the word would come from if it were Indonesian, whose prefixes hide a word from the other matches."""
    if len(word) < 4 or not word.isascii():
        return set()
    found = {_stem("indonesian", word)}
    if swallowed := _SWALLOWED.match(word):
        found.add(_stem("indonesian", _RESTORED[swallowed[1]] + word[swallowed.end(1) :]))
    return {root for root in found if len(root) >= 4}


def _stem(language: str, word: str) -> str:
    own = vars(_stemmers)
    if language not in own:
        own[language] = Stemmer.Stemmer(language, 0)
    return own[language].stemWord(word)  # type: ignore[no-any-return]


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold())))
