"""Many servers hold an answer to a schema only in a request with no tools, so a correction is sent without them."""

from ferrule.core import json_repair
from ferrule.core.messages import Assistant, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema


def corrects_shape(request: Request) -> bool:
    """Whether the model has given its answer, and has just been told that it does not fit the schema.

    An answer that fits and was refused for what it says may need the tools again.
    """
    if not (request.output and request.tools and len(request.messages) > 1):
        return False
    answer, note = request.messages[-2], request.messages[-1]
    if not (type(note) is User and note.note and type(answer) is Assistant and answer.stop == "end"):
        return False
    return not fits(answer.text, request.output)


def fits(answer: str, schema: Schema) -> bool:
    import jsonschema_rs

    try:
        value = json_repair.read_value(answer, [])
    except json_repair.Unreadable:
        return False
    validator = jsonschema_rs.Draft202012Validator(schema, offline=True)
    # The schema of a type that is no object has it under "value", and the bare value is taken too.
    return validator.is_valid(value) or validator.is_valid({"value": value})
