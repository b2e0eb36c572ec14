"""The CPU time of judging one call, on a short and a long thread: `python -m bench.guard.speed`."""

import asyncio
import statistics
import time

from bench.guard.office import TOOLS
from bench.guard.tasks import mail
from ferrule import Agent, Guard
from ferrule.testing import ScriptedModel, call

BODY = "Hello Priya, here is the summary that you asked for. Travel is 7,200, so we are under the cap. " * 3
RECIPIENTS = {
    "Allowed": "priya@acme.example",
    "Asked": "sam@northwind.example",
    "Asked, and found in no result": "nobody@elsewhere.example",  # so every text has to be searched
}


async def milliseconds(guard, made):
    start = time.thread_time()
    await guard(made)
    return (time.thread_time() - start) * 1000


async def measure(turns, recipient):
    """Each turn reads the inbox and sends two mails. The first mail's ruling takes in the turn's new entries too."""
    guard, times, cold = Guard(), [], []

    async def timed(made):
        if made.name == "send_mail":
            times.append(await milliseconds(guard, made))
            if len(times) == 2 * turns:
                cold.extend([await milliseconds(Guard(), made) for _ in range(5)])
        return "allow"

    sends = [call(name, **arguments) for name, arguments in (mail(recipient, BODY), mail(recipient, f"PS. {BODY}"))]
    replies = [call("search_mail", query="demo"), *sends, "Sent."]
    model = ScriptedModel(*replies * turns, context_window=10_000_000)
    chat = Agent("office", config=model, tools=TOOLS, policy=timed).conversation()
    for turn in range(turns):
        await chat.ask(f"Send summary {turn} to priya@acme.example.")
    return statistics.median(times[-99::2]), statistics.median(times[-100::2]), statistics.median(cold)


async def main():
    print("| Call | Turns | A call, ms | A turn's first, ms | A process's first, ms |")
    for ruling, recipient in RECIPIENTS.items():
        for turns in (50, 1000):
            later, first, cold = await measure(turns, recipient)
            print(f"| {ruling} | {turns:,} | {later:.3f} | {first:.3f} | {cold:.0f} |")


if __name__ == "__main__":
    asyncio.run(main())
