"""A real model, running on this machine, calls a real Python function."""

import sys
from datetime import date

from ferrule import Agent, FerruleError, config, events

agent = Agent("weekday", config=config.LocalConfig("tiny"))


@agent.tool
def get_weekday() -> str:
    """Get the current day of the week."""
    return date.today().strftime("%A")


def main() -> None:
    question = "What day is it today?"
    print(f"Question: {question}")
    with agent.stream_sync(question) as run:
        for event in run:
            if isinstance(event, events.ToolCall):
                print(f"Call:     {event.name}({event.arguments or ''})")
            elif isinstance(event, events.ToolResult):
                print(f"Result:   {event.text}")
        print(f"Answer:   {run.reply().text}")


if __name__ == "__main__":
    try:
        main()
    except FerruleError as error:
        sys.exit(str(error))
