"""Makes src/ferrule/search/thesaurus.txt.gz: the nearest words to each English word that all-MiniLM-L6-v2 knows.

It needs the `local` extra, and takes a minute. It reads no tools and no queries.
"""

import gzip
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from ferrule.models.local.files import EMBEDDING
from ferrule.search import LocalEmbedder
from ferrule.search.thesaurus import PATH, SIMILARITIES
from ferrule.search.tokenizer import STOP_WORDS, stem

CASED = "google-bert/bert-base-cased"
NEIGHBOURS = 20


def vocabulary(model):
    tokenizer = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())
    return [word for word in tokenizer["model"]["vocab"] if word.isascii() and word.isalpha()]


def words_by_stem():
    """Without the names of people and places, which a cased vocabulary has only with a capital."""
    cased = vocabulary(CASED)
    names = {stem(word.lower()) for word in cased} - {stem(word) for word in cased if word.islower()}
    forms = defaultdict(list)
    for word in vocabulary(EMBEDDING):
        if len(word) > 2 and word not in STOP_WORDS and stem(word) not in names:
            forms[stem(word)].append(word)
    return dict(sorted(forms.items()))


def stem_vectors(forms):
    words = [word for group in forms.values() for word in group]
    vector_of = dict(zip(words, LocalEmbedder().cached(words), strict=True))
    vectors = np.array([np.mean([vector_of[word] for word in group], axis=0) for group in forms.values()], dtype="f")
    vectors -= vectors.mean(axis=0)  # what all single words have in common
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def line(word, stems, similarities):
    columns = [[] for _ in SIMILARITIES]
    for neighbour in sorted(np.argsort(-similarities)[1 : NEIGHBOURS + 1]):
        column = int(10 * similarities[neighbour]) - int(10 * SIMILARITIES[0])
        if column >= 0:
            columns[min(column, len(columns) - 1)].append(stems[neighbour])
    return "\t".join([word, *map(" ".join, columns)]) + "\n"


def main():
    forms = words_by_stem()
    stems, vectors = list(forms), stem_vectors(forms)
    lines = [line(word, stems, vectors @ vector) for word, vector in zip(stems, vectors, strict=True)]
    PATH.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    main()
