"""The CPU time of each command on large inputs: python bench/cli_large.py [WORDS OF THE CASES TO RUN]"""

import json
import os
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cli import FERRULE, ScriptedServer, answer, in_terminal, measure, piped

from ferrule.entries import Finished, Started
from ferrule.messages import Assistant, Call, Text, ToolResult, Usage, User
from ferrule.stores import SQLiteStore

THREADS, TURNS, TOOLS, ANSWER = 10_000, 5_000, 10_000, 2_000_000
CASES = [
    (piped, "threads list", 0),
    (in_terminal, "threads list", 0),
    (piped, "undo", 0),
    (piped, "run --continue hi", 100),
    (piped, "threads show long", 0),
    (in_terminal, "threads show long", 0),
    (piped, "threads show long --html page.html", 0),
    (piped, "threads export long", 0),
    (piped, "context long", 0),
    (piped, "run --thread long hi", 100),
    (piped, "tools list -t tools.json", 0),
    (piped, "tools search word7 -t tools.json", 0),
    (piped, "tools lint -t tools.json", 0),
    (piped, "run hi -t tools.json", 100),
    (piped, "run hi", ANSWER),
    (piped, "run hi --json", ANSWER),
    (in_terminal, "run hi", ANSWER),
]


def turn(number):
    id, arguments, usage = f"call_{number}", json.dumps({"page": number}), Usage(1000 + number, 20, model="gpt-4o")
    return [
        User((Text(f"What is on page {number}?"),)),
        Assistant((Call(id, "read_page", arguments),), usage=usage),
        Started(id, "read_page", arguments, "read", key=id),
        ToolResult(id, "read_page", "ok", "A line of the page.\n" * 10),
        Assistant((Text("An answer\nof two lines."),), usage=usage),
        Finished("done"),
    ]


def write_thread(store, name, turns):
    claim = store.claim_sync(name)
    claim.append_sync(0, [entry for number in range(turns) for entry in turn(number)], durable=False)
    claim.release_sync()


def write_inputs(folder):
    store = SQLiteStore(folder / "threads.db")
    write_thread(store, "long", TURNS)
    for number in range(THREADS):
        write_thread(store, f"{number:016x}", 1)
    words, choices = [f"word{number}" for number in range(3000)], random.Random(0).choices
    parameters = {"type": "object", "properties": {"id": {"type": "string", "description": "Which one."}}}
    tools = [
        {"name": f"tool_{number}", "description": " ".join(choices(words, k=20)), "parameters": parameters}
        for number in range(TOOLS)
    ]
    (folder / "tools.json").write_text(json.dumps(tools))


def main():
    with TemporaryDirectory() as home, ScriptedServer("Hello.") as server:
        write_inputs(Path(home))
        env = {"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm", "FERRULE_STORE": f"{home}/threads.db"}
        where = {"cwd": home, "env": env | server.variables}
        piped([FERRULE, "run", "hi"], **where)  # for --continue
        print("| Command | CPU, ms |\n|---|---|")
        for run, words, size in CASES:
            label = f"`ferrule {words}`{', 2 MB' if size == ANSWER else ''}{'' if run is piped else ', in a terminal'}"
            if not sys.argv[1:] or any(word in label for word in sys.argv[1:]):
                server.replies = [answer(size)] * 50  # the long thread is summarised in the first, unmeasured run
                _, cpu = measure(run, [FERRULE, *words.split()], 1, **where)
                print(f"| {label} | {cpu:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
