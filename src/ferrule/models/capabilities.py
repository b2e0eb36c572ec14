"""What a model's name tells of it. A name that is not recognised promises nothing."""

import re

Version = tuple[int, int]

# The tokens that a request may hold. The first pattern that fits wins.
_WINDOWS = (
    (r"gpt-[\w.]*-?chat|gpt-4o|gpt-4-turbo|gpt-oss|o1-(mini|preview)", 128_000),
    (r"gpt-3\.5", 16_000),
    (r"gpt-4(-\d{4})?$", 8_000),
    (r"gpt-4\.1", 1_000_000),
    (r"gpt-5(\.[0-3])?(-|$)|gpt-5\.4-(mini|nano)", 272_000),
    (r"gpt-[5-9]", 872_000),  # as above, the smallest window in the family less 128,000 for the answer
    (r"o[134](-|$)", 200_000),
    (r"claude-([a-z]+-[5-9]|(opus|sonnet)-4[-.][6-9])", 1_000_000),
    (r"claude-", 200_000),
    (r"gemini-(?!.*(image|live|tts|banana|decision))", 1_000_000),
    (r"deepseek-(v4|flash)", 1_000_000),
)
# The first pattern that fits wins. The last has the levels that nearly every model takes.
_GEMINI_LEVELS = (
    (r"gemini-3-pro", ("low", "high")),
    (r"gemini-3\.1-flash-lite-image", ("minimal", "high")),
    (r"gemini-3(\.[0-6])?-flash|flash-lite", ("minimal", "low", "medium", "high")),
    (r"gemini-4-(hydrogen|neon)", ("low", "medium", "high", "xhigh")),
    (r"gemini-helium", ("minimal", "low", "medium", "high", "xhigh")),
    (r"", ("low", "medium", "high")),
)


def window(model: str) -> int | None:
    name = model.rpartition("/")[2].rpartition("anthropic.")[2]  # Bedrock's are such as us.anthropic.claude-…
    return next((size for pattern, size in _WINDOWS if re.match(pattern, name)), None)


def claude(model: str) -> tuple[str, Version]:
    """The family and the version, as in ("opus", (4, 8)); ("", (0, 0)) for any other model."""
    found = re.search(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?", model)
    return (found[1] or "", (int(found[2]), int(found[3] or 0))) if found else ("", (0, 0))


def binds_thinking(model: str) -> bool:
    """Whether its thinking is valid only after the very same prefix."""
    family, version = claude(model)
    return version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))


def refuses_forcing(model: str) -> bool:
    return binds_thinking(model) and claude(model)[0] != "haiku"


def claude_thinks_unasked(model: str) -> bool:
    family, version = claude(model)
    return version >= ((5, 5) if family == "haiku" else (5, 0))


def claude_thinking_off(model: str) -> str | None:
    """The type of `thinking` that turns it off, or `None` if the model always thinks."""
    family, version = claude(model)
    if family == "sonnet" and version == (5, 5):
        return "between_tools"
    if family in ("fable", "mythos") or (family != "haiku" and version >= (5, 5)):
        return None
    return "disabled"


def claude_adds_tools(model: str) -> bool:
    family, version = claude(model)
    return version >= {"opus": (4, 8), "fable": (5, 0)}.get(family, (5, 5))


def gpt_adds_tools(model: str) -> bool:
    found = re.match(r"gpt-(\d)(?:\.(\d+))?(?![\w.])(?!-nano)", model)
    return bool(found and (int(found[1]), int(found[2] or 0)) >= (5, 4))


def gpt_reasons(model: str) -> bool:
    return bool(re.match(r"(gpt-[5-9]|o[34](-|$))(?!.*-chat)", model.rpartition("/")[2]))


def gemini_thinks_unasked(model: str) -> bool:
    return model.startswith("gemini-") and not re.search(r"gemini-(1\.|2\.0|2\.5-flash-(lite|image))|tts", model)


def gemini_levels(model: str) -> tuple[str, ...]:
    """The levels of thinking that it takes, from the least."""
    return next(levels for pattern, levels in _GEMINI_LEVELS if re.search(pattern, model))


def before_gemini_3(model: str) -> bool:
    """Before Gemini 3. Aliases such as gemini-pro-latest name recent models."""
    return bool(re.search(r"gemini-[12]\.|gemma", model))
