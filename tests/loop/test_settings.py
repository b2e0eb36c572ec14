import pytest

from ferrule import Agent, Middleware
from ferrule.errors import ConfigError
from ferrule.testing import ScriptedModel


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("instructions", lambda: "Be brief."),
        ("store", "threads.db"),
        ("policy", "allow"),
        ("limits", {"steps": 1}),
        ("middleware", [Middleware]),
    ],
)
def test_a_setting_of_the_wrong_type_is_named_at_once(name, value):
    with pytest.raises(ConfigError, match=name):
        Agent("a", **{name: value})


def test_a_reply_goes_on_as_a_sync_stream():
    with Agent("a", config=ScriptedModel("One.", "Two.")).ask_sync("Count.").stream_sync("Go on.") as run:
        assert len(run.reply().messages) == 4
