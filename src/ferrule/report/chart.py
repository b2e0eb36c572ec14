"""Pictures of the context: stacked by kind, for one request or for all."""

from collections.abc import Sequence
from itertools import accumulate

from ferrule.prompt.breakdown import KINDS
from ferrule.report.markup import Html, join, tag
from ferrule.report.timeline import StepRow

_FEW = 60  # steps that are drawn as separate columns
_LEAST = 5  # columns that the width is divided into


def chart(steps: Sequence[StepRow]) -> Html:
    """One path for each kind, however many steps there are. Each step's column links to its row."""
    tops = [list(accumulate(step.context.values())) for step in steps]
    peak = max(max(top[-1] for top in tops), 1)
    width = 0.8 if len(steps) <= _FEW else 1
    layers = [
        tag(f"path.{kind}", d="".join(f"M{x} {peak - top[level]}h{width}V{peak}H{x}z" for x, top in enumerate(tops)))
        for level, kind in reversed(list(enumerate(KINDS)))
    ]
    links = [
        tag(
            "a",
            tag("rect", tag("title", _tooltip(step)), x=str(x), width=str(width), height=str(peak)),
            href=f"#step-{step.number}",
            tabindex="-1",
        )
        for x, step in enumerate(steps)
    ]
    columns = max(len(steps), _LEAST)
    picture = tag(
        "svg",
        *layers,
        *links,
        viewBox=f"0 0 {columns} {peak}",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"The context at each step, at most {peak:,} tokens",
    )
    ends = (tag("span", f"step {number:,}") for number in dict.fromkeys((1, len(steps))))
    return tag(
        "figure",
        tag("div.scale", f"{peak:,} tokens"),
        picture,
        tag("div.ends", *ends, style=f"width:{(len(steps) - 1 + width) / columns:.1%}"),
        tag("figcaption", _legend(steps[-1].context, KINDS), tag("span", "at the last step; the split is an estimate")),
    )


def strip(context: dict[str, int]) -> Html:
    kinds = [kind for kind in KINDS if context[kind]]
    bar = tag("div.strip", *(tag(f"i.{kind}", style=f"flex:{context[kind]}") for kind in kinds))
    return join(bar, tag("div.legend", _legend(context, kinds)))


def _legend(context: dict[str, int], kinds: Sequence[str]) -> Html:
    return join(*(tag(f"span.key.{kind}", f"{kind} {context[kind]:,}") for kind in kinds))


def _tooltip(step: StepRow) -> str:
    return "\n".join([f"Step {step.number}", *(f"{kind}: {size:,}" for kind, size in step.context.items() if size)])
