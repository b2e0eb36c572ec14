"""A thread as the AI SDK's UI messages."""

from collections.abc import Sequence

from ferrule.core.entries import CHILD_CALL
from ferrule.core.messages import Media, Text
from ferrule.web.submission import Json, url_of
from ferrule.web.transcript import ShownCall, ShownResult, ShownSources, ShownText, ShownTurn


def ui_messages(turns: Sequence[ShownTurn]) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        prompt = [_prompt_part(part) for part in turn.prompt.parts]
        messages.append({"id": turn.prompt_id, "role": "user", "parts": prompt})
        if turn.steps:
            messages.append({"id": turn.id, "role": "assistant", "parts": _answer_parts(turn)})
    return messages


def _prompt_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    name = {"filename": part.name} if part.name else {}
    return {"type": "file", "mediaType": part.media_type, "url": url_of(part), **name}


def _answer_parts(turn: ShownTurn) -> list[Json]:
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    for step in turn.steps:
        parts.append({"type": "step-start"})
        for part in step.parts:
            if isinstance(part, ShownCall):
                calls[part.id] = {"type": f"tool-{part.name}", "toolCallId": part.id, "input": part.arguments}
                calls[part.id] |= {"state": "input-available", "providerExecuted": True}
                parts.append(calls[part.id])
            elif isinstance(part, ShownResult):
                state, fields = state_and_output(part)
                calls[part.call.id] |= {"state": state, **fields}
                if part.status == "denied":
                    calls[part.call.id]["approval"] = {"id": f"{part.call.id}@{turn.id}", "approved": False}
                if part.data is not None:
                    parts.append(data_part(part))
            elif isinstance(part, ShownSources):
                parts += source_parts(part)
            elif part.kind == "steered":
                parts.append(steered_part(part))
            else:
                parts.append({"type": part.kind, "text": part.text, "state": "done"})
    for id, output in placeholder_outputs(turn).items():
        calls[id] |= {"state": "output-available", "output": output}
    for pending in turn.pending:
        call = calls[turn.call_for(pending).id]
        if pending.kind == "result":
            call["providerExecuted"] = False
        else:
            reason = {"requestReason": pending.reason, "descriptor": pending.reason} if pending.reason else {}
            call |= {"state": "approval-requested", "approval": {"id": turn.approval_id(pending), **reason}}
    return parts


def state_and_output(result: ShownResult) -> tuple[str, Json]:
    if result.status == "ok":
        return "output-available", {"output": result.value}
    if result.status == "denied":
        return "output-denied", {}
    return "output-error", {"errorText": result.text}


def data_part(result: ShownResult) -> Json:
    return {"type": "data-result", "id": result.call.id, "data": result.data}


def source_parts(sources: ShownSources) -> list[Json]:
    return [
        {"type": "source-url", "sourceId": f"{sources.id}-{number}", "url": each.url, "title": each.title}
        for number, each in enumerate(sources.citations)
    ]


def steered_part(part: ShownText) -> Json:
    return {"type": "data-steered", "id": part.id, "data": {"text": part.text}}


def placeholder_outputs(turn: ShownTurn) -> dict[str, str]:
    """Outputs, by id, for the open calls that the client cannot answer.

    It sends its answers only once every other call of the step has an output.
    """
    asked = {turn.call_for(pending).id for pending in turn.pending}
    if not asked:
        return {}
    outputs = {}
    for id, call in turn.calls.items():
        if not call.is_answered and id not in asked:
            is_parent = any(each.startswith(id + CHILD_CALL) for each in asked)
            outputs[id] = "Waiting for you." if is_parent else "Waiting for its result."
    return outputs
