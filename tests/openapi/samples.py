"""Arguments made at random from the schema that a model is shown."""

import re

from ferrule.core.schemas import pointed_to

FORMATS = {
    "date": "2027-01-02",
    "date-time": "2027-01-02T03:04:05Z",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "email": "ada@example.test",
    "uri": "https://example.test/a",
    "byte": "aGk=",
}
WORDS = ["blue", "a b", "x&y", "50%", "é+ü"]


def sample(schema, root, random, depth=0):
    """Most of them fit. The caller checks which."""
    schema = _flattened(schema, root, random)
    kind = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if "const" in schema or "enum" in schema:
        return random.choice(schema.get("enum") or [schema["const"]])
    if kind == "object":
        members = schema.get("properties") or ({"key": {}} if depth and "additionalProperties" not in schema else {})
        share = random.choice([0, 0.5, 1] if depth == 0 else [1] if depth < 3 else [0])
        names = [*schema.get("required", ()), *(name for name in members if random.random() < share)]
        return {name: sample(members.get(name, {}), root, random, depth + 1) for name in names}
    if kind == "array":
        size = min(max(schema.get("minItems", 0), 2 if depth < 4 else 0), schema.get("maxItems", 9))
        return [sample(schema.get("items", {}), root, random, depth + 1) for _ in range(size)]
    if kind in ("integer", "number"):
        step = schema.get("multipleOf", 1)
        low = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return int(min(-(-low // step) * step, schema.get("maximum", schema.get("exclusiveMaximum", 10**9) - 1)))
    if kind == "string":
        if schema.get("format") in FORMATS:
            return FORMATS[schema["format"]]
        if "pattern" in schema:
            candidates = [*schema.get("examples", ()), *FORMATS.values(), *WORDS]
            return next((text for text in candidates if re.search(schema["pattern"], text)), "")
        return random.choice(WORDS).ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
    return random.random() < 0.5 if kind == "boolean" else None


def _flattened(schema, root, random):
    """With its reference, all that it inherits, and one branch of each union."""
    whole, parts, seen = {}, [schema], set()
    for part in parts:
        if "$ref" in part and part["$ref"] not in seen:
            seen.add(part["$ref"])
            parts.append(pointed_to(part["$ref"], root))
        parts += part.get("allOf", ())
        parts += [random.choice(part[union]) for union in ("oneOf", "anyOf") if union in part]
        properties = whole.get("properties", {})
        for name, each in part.get("properties", {}).items():
            properties[name] = {"allOf": [each, properties[name]]} if name in properties else each
        required = [*whole.get("required", ()), *part.get("required", ())]
        whole = part | whole | {"required": required} | ({"properties": properties} if properties else {})
    return whole
