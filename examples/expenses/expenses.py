"""Checks an expense claim against the policy, and pays it once a person has approved."""

import argparse
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ferrule import Agent, Context, FerruleError, Limits, Reply, ToolError, Workspace, tool
from ferrule.mcp import MCPServer
from ferrule.stores import SQLiteStore

HERE = Path(__file__).resolve().parent
STAFF = {"Ada Lind": 101, "Ben Okoro": 102}
INSTRUCTIONS = """You settle expense claims. Read policy.md and the claim, work out what is due, and pay it.
Then write your reasons to decisions/CLAIM.md, and answer."""


@dataclass
class Decision:
    outcome: Literal["paid", "refused"]
    cents: int
    reason: str


@dataclass
class Ledger:
    """Stands in for a bank: it takes one payment for each claim."""

    path: Path

    def run(self, sql: str, *values: object) -> list[tuple[str, int, int]]:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS payments (claim TEXT PRIMARY KEY, employee INT, cents INT)")
            return db.execute(sql, values).fetchall()


@tool(effect="read")
def find_employee(name: str) -> int:
    """Give an employee's number. Use it before you pay.

    Args:
        name: The full name, as on the claim.
    """
    if name not in STAFF:
        raise ToolError(f"Nobody is called {name}. The staff are: {', '.join(STAFF)}.")
    return STAFF[name]


@tool(approval=True)
def pay(employee: int, cents: Annotated[int, Meta(gt=0)], context: Context[Ledger]) -> str:
    """Pay this claim, in one sum.

    Args:
        employee: The number from find_employee.
        cents: What is due, in euro cents.
    """
    try:
        context.deps.run("INSERT INTO payments VALUES (?, ?, ?)", context.thread, employee, cents)
    except sqlite3.IntegrityError:
        raise ToolError("This claim has been paid already.") from None
    return f"Paid {cents} cents."


def make_agent(office: Path, data: Path) -> Agent[Decision]:
    rates = MCPServer([sys.executable, str(HERE / "rates.py")], name="rates", tool_options={"*": {"effect": "read"}})
    return Agent(
        "expenses",
        INSTRUCTIONS,
        tools=[find_employee, pay, rates, Workspace(office, exclude=["run_command", "edit_file"])],
        output=Decision,
        store=SQLiteStore(data / "threads.db"),
        limits=Limits(steps=12),
    )


def describe(reply: Reply[Decision]) -> str:
    if reply.status == "paused":
        return "\n".join(f"{call.id} waits for approval: {call.name} {call.arguments}" for call in reply.pending)
    if reply.status == "limit":
        return f"Stopped: {reply.reason}"
    decision = reply.output
    return f"{decision.outcome.capitalize()}, {decision.cents / 100:.2f} euros: {decision.reason!r}"


def settle(agent: Agent[Decision], ledger: Ledger, claim: str, approve: list[str], deny: list[str]) -> Reply[Decision]:
    """Each claim is a thread, so a later process can go on with it."""
    if approve or deny:
        return agent.resume_sync(claim, approve=approve, deny=deny, deps=ledger)
    return agent.ask_sync(f"Settle claims/{claim}.txt.", thread=claim, deps=ledger)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=sorted(path.stem for path in HERE.glob("office/claims/*.txt")))
    parser.add_argument("--approve", action="append", default=[], metavar="CALL")
    parser.add_argument("--deny", action="append", default=[], metavar="CALL")
    options = parser.parse_args()
    try:
        with make_agent(HERE / "office", HERE) as agent:
            print(describe(settle(agent, Ledger(HERE / "ledger.db"), options.claim, options.approve, options.deny)))
    except FerruleError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
