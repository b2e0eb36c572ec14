"""Tool search beside FastMCP's: `speed` at 10,000 and 100,000 tools, or `recall` on labelled sets.

    python bench/search.py [speed|recall] [--data FOLDER] [--venvs FOLDER] [--local] [-k N]

The data folder holds real-tools/real-tools.jsonl and tool-search/sets/*/{tools,queries}.jsonl. Each measurement
runs in a process of its own, and times are CPU time.
"""

import argparse
import json
import logging
import random
import subprocess
import sys
import tempfile
import venv
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median, quantiles
from time import process_time

ROOT = Path(__file__).resolve().parent.parent
PEER = "fastmcp==4.2.12"
SIZES = (10_000, 100_000)
QUERIES_FROM_EACH_SET = 20


def ferrule(definitions, local):
    from ferrule import Tool
    from ferrule.search import LocalEmbedder, ToolIndex

    tools = [Tool.define(definition, print) for definition in definitions]
    embedder = LocalEmbedder() if local else None

    def build():
        index = ToolIndex(tools, embedder)
        return lambda query, k: [tool.name for tool in index.search(query, k)]

    return build


def fastmcp(definitions, _):
    """Its index alone. Its search tool also hashes the whole catalogue for each query, which is left out here."""
    from fastmcp.server.transforms.search.base import _extract_searchable_text
    from fastmcp.server.transforms.search.bm25 import _BM25Index
    from fastmcp.tools import Tool

    logging.disable(logging.WARNING)  # it warns of each unusual name
    tools = [Tool(name=d["name"], description=d["description"], parameters=d["parameters"]) for d in definitions]

    def build():
        index = _BM25Index()
        index.build([_extract_searchable_text(tool) for tool in tools])
        return lambda query, k: [tools[place].name for place in index.query(query, k)]

    return build


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def sets(data):
    return sorted((data / "tool-search/sets").iterdir())


def speed(method, data, size):
    """Real MCP tools, repeated under new names. Each query is asked once, so none finds its own work kept."""
    real = read(data / "real-tools/real-tools.jsonl")
    copies = enumerate(islice(cycle(real), size))
    build = method([tool | {"name": f"s{number // len(real)}_{tool['name']}"} for number, tool in copies], None)
    draw = random.Random(0)
    rows = [row for each in sets(data) for row in draw.sample(read(each / "queries.jsonl"), QUERIES_FROM_EACH_SET)]
    draw.shuffle(rows)
    start = process_time()
    search = build()
    indexing, times = process_time() - start, []
    for row in rows:
        start = process_time()
        search(row["query"], 5)
        times.append(1000 * (process_time() - start))
    return [indexing, median(times), mean(times), quantiles(times, n=20)[-1]]


def recall(method, data, setting):
    """The share of a query's relevant tools that are in the top `k`, averaged over each set."""
    local, k = setting
    results = []
    for folder in sets(data):
        search = method(read(folder / "tools.jsonl"), local)()
        asked = [(search(row["query"], k), set(row["relevant"])) for row in read(folder / "queries.jsonl")]
        results.append(100 * mean(len(relevant.intersection(found)) / len(relevant) for found, relevant in asked))
    return [*results, mean(results)]


def python_with(folder, requirement):
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", requirement], check=True)
    return python


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def report(args, venvs):
    def measure(python, name, setting):
        command = [python, __file__, args.what, "--data", args.data, "--one", name, json.dumps(setting)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    pythons = {"FastMCP": python_with(venvs / "fastmcp", PEER), "Ferrule": sys.executable}
    if args.what == "speed":
        show("Tools", "Method", "Index, s", "Query median, ms", "Query mean, ms", "Query 95th percentile, ms")
        show(*["---"] * 6)
        for size in SIZES:
            for name, python in pythons.items():
                show(f"{size:,}", name, *(f"{value:,.2f}" for value in measure(python, name, size)))
        return
    runs = [(python, name, False) for name, python in pythons.items()]
    if args.local:
        runs.append((sys.executable, "Ferrule", True))
    show("Method", *(folder.name for folder in sets(args.data)), "Mean")
    show(*["---"] * (len(sets(args.data)) + 2))
    for python, name, local in runs:
        show(f"{name}, local" if local else name, *(f"{value:.1f}" for value in measure(python, name, (local, args.k))))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="?", choices=("speed", "recall"), default="speed")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--venvs", type=Path, help="where to keep the peers; by default a temporary folder")
    parser.add_argument("--local", action="store_true", help="also measure recall with the local embedding model")
    parser.add_argument("-k", type=int, default=5, help="how many results count for recall")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        method, setting = {"Ferrule": ferrule, "FastMCP": fastmcp}[args.one[0]], json.loads(args.one[1])
        return print(json.dumps({"speed": speed, "recall": recall}[args.what](method, args.data, setting)))
    if not (args.data / "tool-search/sets").is_dir():
        parser.error(f"{args.data} has no tool-search/sets. Name the data's folder with --data.")

    with tempfile.TemporaryDirectory() as scratch:
        report(args, args.venvs or Path(scratch))


if __name__ == "__main__":
    main()
