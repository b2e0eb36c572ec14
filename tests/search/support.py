from ferrule import Tool


def define(name, description="", **properties):
    schema = {"type": "object", "properties": properties}
    return Tool.define({"name": name, "description": description, "parameters": schema}, print)


def catalogue(**descriptions):
    return [define(name, description) for name, description in descriptions.items()]


def names(tools):
    return [tool.name for tool in tools]


TOOLS = catalogue(forecast="Tell the weather.", send_email="Send a message.", play="Play some music.")
TOPICS = [("weather", "umbrella"), ("message", "write"), ("music", "jazz")]


class Topics:
    """One number for each topic. `base` squeezes the vectors into a narrow cone, as some models do."""

    def __init__(self, topics=TOPICS, base=0.0):
        self.topics, self.base, self.seen = topics, base, []

    def __call__(self, texts):
        self.seen += texts
        return [[self.base, *(any(word in text for word in topic) for topic in self.topics)] for text in texts]
