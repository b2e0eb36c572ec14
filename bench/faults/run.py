"""The fault matrix: Ferrule and five peers, with default settings, against a server that follows cases.py.

The first run installs the peers. Prints Markdown tables, and why each case failed on standard error.
Exits with 1 if Ferrule fails a case, or any driver a control.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

from cases import CASES, CONTROLS, GROUPS, Case
from server import serve
from tools import API_KEY

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from peers import CACHE, ENV, interpreter, table

DRIVERS = ["ferrule", "agno", "pydanticai", "ag2", "oaiagents", "langchain"]
IMPORT_TIMEOUT = 300  # seconds; a peer's first import compiles it


async def start_worker(python: Path, driver: str, base_url: str, verbose: bool) -> asyncio.subprocess.Process:
    worker = await asyncio.create_subprocess_exec(
        python,
        Path(__file__).with_name("worker.py"),
        driver,
        stdin=PIPE,
        stdout=PIPE,
        stderr=None if verbose else DEVNULL,
        env=ENV | {"OPENAI_API_KEY": API_KEY, "OPENAI_BASE_URL": base_url},
        limit=1 << 24,
    )
    if not await asyncio.wait_for(worker.stdout.readline(), IMPORT_TIMEOUT):
        sys.exit(f"The driver {driver} did not start. Pass --verbose to see why.")
    return worker


async def run_cases(python: Path, driver: str, cases: list[Case], stream: bool, verbose: bool) -> dict[str, str]:
    """Why each failed case failed, by name. One worker runs every case; it is replaced if it hangs or dies."""
    failures, worker = {}, None
    async with serve() as (base_url, records):
        try:
            for case in cases:
                worker = worker or await start_worker(python, driver, base_url, verbose)
                job = {"base_url": base_url, "prompt": case.name, "stream": stream or case.stream}
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                try:
                    outcome = await asyncio.wait_for(worker.stdout.readline(), case.timeout)
                    failure = "CRASH: the process died"
                except TimeoutError:
                    outcome, failure = None, f"HANG: no outcome in {case.timeout} s"
                    worker.kill()
                if outcome:
                    vars(records[case.name]).update(json.loads(outcome))
                    failure = case.failure(records[case.name])
                else:
                    await worker.wait()
                    worker = None
                if failure:
                    failures[case.name] = failure
                    print(driver, case.name, " ".join(failure.split())[:170], file=sys.stderr)
        finally:
            if worker:
                worker.kill()
                await worker.wait()
    return failures


def report(cases: list[Case], failures: dict[str, dict[str, str]]) -> str:
    """The cases that any driver failed, with the kind of each failure, and then the scores."""
    failed, scores = [], []
    for case in cases:
        kinds = [each.get(case.name, "").partition(":")[0] for each in failures.values()]
        if any(kinds):
            failed.append([case.name, case.right, *kinds])
    for heading, group in (GROUPS | {"All": CASES}).items():
        if names := {case.name for case in group if case in cases}:
            scores.append([heading, str(len(names)), *(str(len(names - each.keys())) for each in failures.values())])
    tables = [table(["Case", "What is right", *failures], failed)] if failed else []
    return "\n\n".join([*tables, table(["Faults", "Cases", *failures], scores)])


def main() -> None:
    names = [case.name for case in CONTROLS + CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, default=CACHE / "venvs", help="where the peers are installed")
    parser.add_argument("--drivers", nargs="+", default=DRIVERS, choices=[*DRIVERS, "naive"])
    parser.add_argument("--cases", nargs="+", default=names, choices=names, metavar="CASE")
    parser.add_argument("--stream", action="store_true", help="stream in every case, not only in the stream cases")
    parser.add_argument("--verbose", action="store_true", help="show what the frameworks print")
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)

    cases = [case for case in CONTROLS + CASES if case.name in args.cases]
    failures = {}
    for driver in args.drivers:
        python = Path(sys.executable) if driver == "naive" else interpreter(driver, args.venvs.absolute())
        failures[driver] = asyncio.run(run_cases(python, driver, cases, args.stream, args.verbose))
    print(report(cases, failures))
    if broken := [driver for driver, each in failures.items() if any(case.name in each for case in CONTROLS)]:
        sys.exit(f"A case with no fault in it failed, so these scores mean nothing: {', '.join(broken)}.")
    if failures.get("ferrule"):
        sys.exit("Ferrule failed a case.")


if __name__ == "__main__":
    main()
