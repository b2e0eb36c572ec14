"""Ferrule's overhead beside six peers and two hand-written loops, all talking to one scripted server.

The first run installs each peer in an environment of its own. Prints Markdown tables.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from processes import Worker, serving

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from peers import CACHE, PEERS, interpreter, table

FLOORS = ["floor_openai", "floor_aiohttp"]
ROWS = [  # workload, figure, scale, heading, target ratio; less is better in each
    ("short", "cpu_ms", 1, "CPU a step, 10 steps, ms", 10),
    ("long", "cpu_ms", 1, "CPU a step, 200 steps, ms", 30),
    ("wide", "cpu_ms", 1, "CPU a step, 200 tools, ms", 40),
    ("concurrent", "cpu_ms", 1, "CPU a run, 200 at once, ms", 15),
    ("cold", "wall_ms", 1, "Cold start, wall ms", 4),
    ("define", "cpu_ms", 1, "Defining 1,000 tools, ms", 4),
    ("burst", "cpu_ms", 1000, "CPU a streamed chunk, burst, µs", 20),
    ("paced", "cpu_ms", 1000, "CPU a streamed chunk, paced, µs", 3),
    ("concurrent", "rss_mb", 1, "Memory, 200 at once, MB", 2),
    ("parallel", "wall_ms", 1, "32 sync tools that sleep 100 ms, wall ms", None),
]


def measure(workers: dict[str, Worker], workloads: list[str], rounds: int) -> dict:
    """Drivers take turns within each round, so that a slow spell of the machine falls on all alike."""
    samples = {name: {workload: [] for workload in workloads} for name in workers}
    for workload in workloads:
        # A cold start is one short sample, so it gets more rounds, and one before them to fill the bytecode cache.
        for index in range(-1, 3 * rounds) if workload == "cold" else range(rounds):
            for name, worker in workers.items():
                if index > 0 and is_far_behind(name, workload, samples):
                    continue
                result = worker.measure(workload)
                print(workload, name, result, file=sys.stderr)
                if index >= 0 and "error" not in result:
                    samples[name][workload].append(result)
    return samples


def is_far_behind(name: str, workload: str, samples: dict) -> bool:
    """A peer that took half as much again as the best one, in every figure, cannot set a ratio."""
    firsts = {peer: samples[peer][workload][0] for peer in PEERS if peer in samples and samples[peer][workload]}
    keys = [row[1] for row in ROWS if row[0] == workload]
    return name in firsts and all(firsts[name][key] > 1.5 * min(each[key] for each in firsts.values()) for key in keys)


def number(value: float | None) -> str:
    return "failed" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(samples: dict, workloads: list[str]) -> str:
    figures, ratios = [], []
    for workload, key, scale, heading, target in (row for row in ROWS if row[0] in workloads):
        found = {name: [result[key] * scale for result in each[workload]] for name, each in samples.items()}
        medians = {name: statistics.median(values) for name, values in found.items() if values}
        figures.append([heading, *(number(medians.get(name)) for name in samples)])
        best = min((name for name in medians if name in PEERS), key=medians.get, default=None)
        if best and target:
            ours = [f"{medians[best] / medians[n]:.1f}x" if n in medians else "" for n in ("ferrule", "floor_aiohttp")]
            ratios.append([heading.rpartition(",")[0], best, f"{target}x", *ours])
    ratio_heading = ["Workload", "Best peer", "Target", "Ferrule", "Bare loop"]
    return f"{table(['', *samples], figures)}\n\n{table(ratio_heading, ratios)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, default=CACHE / "venvs", help="where the peers are installed")
    parser.add_argument("--drivers", nargs="+", default=["ferrule", *PEERS, *FLOORS])
    parser.add_argument("--workloads", nargs="+", default=list(dict.fromkeys(row[0] for row in ROWS)))
    parser.add_argument("--rounds", type=int, default=3, help="a figure is the median; a peer far behind gets one")
    parser.add_argument("--port", type=int, default=18100)
    parser.add_argument("--tls", action="store_true", help="HTTPS; only a test CA is loaded, which flatters cold start")
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)

    pythons = {name: interpreter(name, args.venvs.absolute()) for name in ["server", *args.drivers]}
    with serving(pythons.pop("server"), args.port, args.tls) as url:
        workers = {name: Worker(python, name, url, args.port) for name, python in pythons.items()}
        try:
            samples = measure(workers, args.workloads, args.rounds)
        finally:
            for worker in workers.values():
                worker.stop()
    (CACHE / "samples.json").write_text(json.dumps(samples, indent=1))
    print(report(samples, args.workloads))
    print(f"\n{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}. Every sample is in {CACHE / 'samples.json'}.")


if __name__ == "__main__":
    main()
