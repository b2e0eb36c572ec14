import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule.errors import ConfigError
from ferrule.search import CachedEmbedder, ToolIndex
from ferrule.search.semantic import VectorIndex
from tests.search.support import TOOLS, TOPICS, Topics, define, names


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "vectors.sqlite"


@pytest.mark.parametrize("base", [0, 3])
def test_meaning_finds_what_words_cannot(base):
    assert ToolIndex(TOOLS).search("umbrella", 1) == []
    index = ToolIndex(TOOLS, Topics(base=base))
    assert names(index.search("Do I need an umbrella?", 1)) == ["forecast"]
    assert set(names(index.search("Put on jazz. Do I need an umbrella?", 2))) == {"forecast", "play"}


def test_words_decide_where_meaning_cannot():
    assert names(ToolIndex(TOOLS, Topics()).search("email", 1)) == ["send_email"]
    assert ToolIndex(TOOLS[:1], Topics()).search("umbrella", 5) == TOOLS[:1]
    assert ToolIndex([], Topics()).search("umbrella", 5) == []


def test_packed_nearness_ranks_as_the_cosine_does():
    draw = random.Random(0)
    vectors = [[draw.gauss(0, 1) for _ in range(50)] for _ in range(60)]
    vectors.append([-number for number in vectors[0]])
    tools = [define("t", str(number)) for number in range(len(vectors))]
    meanings = VectorIndex(tools, lambda texts: [vectors[int(text.split()[-1])] for text in texts])
    cosines = [sum(a * b for a, b in zip(vectors[0], v, strict=True)) / math.hypot(*v) for v in vectors]
    ranked = meanings.score(["0"])[0].best(61)
    assert ranked[0] == 0 and ranked[-1] == 60
    assert [cosines[place] for place in ranked] == pytest.approx(sorted(cosines, reverse=True), abs=0.005)


def test_only_new_tools_are_embedded_and_no_text_is_stored(path):
    ToolIndex(TOOLS, CachedEmbedder(Topics(), "topics", cache=path)).search("a secret umbrella", 1)
    second = Topics()
    index = ToolIndex([*TOOLS, define("new", "Another.")], CachedEmbedder(second, "topics", cache=path))
    assert second.seen[1:] == ["new: Another."]  # after the probe
    assert names(index.search("jazz", 1)) == ["play"]
    assert b"secret" not in path.read_bytes() and b"weather" not in path.read_bytes()


@pytest.mark.parametrize(("name", "topics"), [("other", TOPICS), ("topics", TOPICS[::-1]), ("topics", TOPICS * 2)])
def test_another_model_does_not_get_these_vectors_even_under_the_same_name(path, name, topics):
    ToolIndex(TOOLS, CachedEmbedder(Topics(), "topics", cache=path))
    other = Topics(topics)
    index = ToolIndex(TOOLS, CachedEmbedder(other, name, cache=path))
    assert len(other.seen) == 1 + len(TOOLS)
    assert names(index.search("jazz", 1)) == ["play"]


def test_a_failure_keeps_the_finished_batches(path):
    tools = [define(f"t{number}") for number in range(100)]

    def failing(texts):
        if any("99" in text for text in texts):
            raise TimeoutError
        return Topics()(texts)

    with pytest.raises(TimeoutError):
        ToolIndex(tools, CachedEmbedder(failing, "topics", cache=path))
    second = Topics()
    ToolIndex(tools, CachedEmbedder(second, "topics", cache=path))
    assert len(second.seen) == 1 + 36


def test_a_file_that_is_no_cache_is_left_alone(tmp_path, caplog):
    (tmp_path / "notes").write_text("Not a database. " * 20)
    for path in (tmp_path / "notes", tmp_path / "notes" / "below"):
        index = ToolIndex(TOOLS, CachedEmbedder(Topics(), "topics", cache=path))
        assert names(index.search("jazz", 1)) == ["play"]
    assert caplog.text.count("Vectors are not cached") == 2
    assert (tmp_path / "notes").read_text() == "Not a database. " * 20


def test_many_indexes_share_a_file(path, caplog):
    def search(_):
        return names(ToolIndex(TOOLS, CachedEmbedder(Topics(), "topics", cache=path)).search("jazz", 1))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(search, range(12))) == [["play"]] * 12
    assert not caplog.text


@pytest.mark.parametrize("wrap", [lambda embed: embed, lambda embed: CachedEmbedder(embed, "x", cache=False)])
def test_a_model_is_called_by_one_thread_at_a_time(wrap):
    inside, most = [], []

    def embed(texts):
        inside.append(texts)
        time.sleep(0.002)
        most.append(len(inside))
        inside.pop()
        return Topics()(texts)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ToolIndex(TOOLS, wrap(embed)).search, ["jazz"] * 12))
    assert max(most) == 1


def test_a_model_that_yields_its_vectors_is_run_by_one_thread_at_a_time():
    def embed(texts):
        assert embedder._call_lock.locked()
        yield from Topics()(texts)

    embedder = CachedEmbedder(embed, "lazy", cache=False)
    assert names(ToolIndex(TOOLS, embedder).search("jazz", 1)) == ["play"]


async def later(texts):
    return [[1.0] for _ in texts]


@pytest.mark.parametrize(
    ("embedder", "message"),
    [
        ("all-MiniLM-L6-v2", "is a function"),
        (later, "not async"),
        (lambda texts: None, "list of numbers for each"),
        (lambda texts: [1.0 for _ in texts], "list of numbers for each"),
        (lambda texts: [[1.0]], "1 vectors for 3 texts"),
        (lambda texts: [[1.0] * len(text) for text in texts], "vectors of both"),
        (lambda texts: [[math.nan] for _ in texts], "not finite"),
        (lambda texts: [[] for _ in texts], "empty"),
    ],
)
def test_a_wrong_embedder_is_named(embedder, message):
    with pytest.raises(ConfigError, match=message):
        ToolIndex(TOOLS, embedder)
