"""Each family's way to write calls, for tests to read back."""

import json

from ferrule.messages import ToolSpec

BAR = "\uff5c"
PROPERTIES = {
    "kind": {"type": "string"},
    "cups": {"type": "integer"},
    "hot": {"type": "boolean"},
    "price": {"anyOf": [{"type": "number"}, {"type": "null"}]},
    "extras": {"type": "array"},
    "table": {"$ref": "#/$defs/Table"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": {"Table": {"type": "object"}}}
TOOLS = {name: ToolSpec(name, "", SCHEMA) for name in ("order_tea", "pay-bill")}


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def plain(value):
    return value if isinstance(value, str) else dumps(value)


def gemma(value):
    if isinstance(value, str):
        return f'<|"|>{value}<|"|>'
    if isinstance(value, list):
        return f"[{','.join(map(gemma, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(item)}" for key, item in value.items()) + "}"
    return dumps(value)


def python(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def envelope(name, arguments, key="arguments"):
    return dumps({"name": name, key: arguments})


def tags(template, arguments):
    fields = [{"k": key, "v": plain(value), "s": dumps(isinstance(value, str))} for key, value in arguments.items()]
    return "".join(template.format(**each) for each in fields)


def family(one, opening="", between="\n", closing=""):
    return lambda calls: opening + between.join(one(*call) for call in calls) + closing


def qwen_coder(name, arguments):
    parameters = tags("<parameter={k}>\n{v}\n</parameter>\n", arguments)
    return f"<function={name}>\n{parameters}</function>"


def glm(name, arguments):
    parameters = tags("\n<arg_key>{k}</arg_key>\n<arg_value>{v}</arg_value>", arguments)
    return f"<tool_call>{name}{parameters}\n</tool_call>"


def dsml(name, arguments):
    mark = f"{BAR}DSML{BAR}"
    parameters = tags(f'<{mark}parameter name="{{k}}" string="{{s}}">{{v}}</{mark}parameter>\n', arguments)
    return f'<{mark}invoke name="{name}">\n{parameters}</{mark}invoke>'


def invoke(name, arguments):
    parameters = tags('<parameter name="{k}">{v}</parameter>\n', arguments)
    return f'<invoke name="{name}">\n{parameters}</invoke>'


def token(name):
    return f"<{BAR}{name.replace(' ', '▁')}{BAR}>"


def deepseek(body):
    def one(name, arguments):
        return token("tool call begin") + body(name, dumps(arguments)) + token("tool call end")

    return family(one, token("tool calls begin"), "", token("tool calls end"))


MARKED = {
    "hermes": family(lambda n, a: f"<tool_call>\n{envelope(n, a)}\n</tool_call>"),
    "hermes, left open": family(lambda n, a: f"<tool_call>{envelope(n, a)}"),
    "granite 3": family(envelope, "<|tool_call|>[", ", ", "]"),
    "phi": family(envelope, "functools[", ", ", "]"),
    "qwen 2.5 coder": family(lambda n, a: f"<tools>\n{envelope(n, a)}\n</tools>"),
    "qwen 3 coder": family(lambda n, a: f"<tool_call>\n{qwen_coder(n, a)}\n</tool_call>"),
    "qwen 3 coder, unopened": family(lambda n, a: f"{qwen_coder(n, a)}\n</tool_call>"),
    "glm": family(glm),
    "mistral": family(lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{dumps(a)}", between=""),
    "mistral with ids": family(lambda n, a: f"[TOOL_CALLS]{n}[CALL_ID]a1b2c3d4e[ARGS]{dumps(a)}", between=""),
    "mistral list": family(envelope, "[TOOL_CALLS] [", ", ", "]"),
    "llama tag": family(lambda n, a: envelope(n, a, "parameters"), "<|python_tag|>", "; ", "<|eom_id|>"),
    "llama element": family(lambda n, a: f"<function={n}>{dumps(a)}</function>"),
    "lfm": family(python, "<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
    "harmony": family(
        lambda n, a: f"<|channel|>commentary to=functions.{n} <|constrain|>json<|message|>{dumps(a)}<|call|>"
    ),
    "harmony, name first": family(
        lambda n, a: f"<|start|>assistant to=functions.{n}<|channel|>commentary json<|message|>{dumps(a)}<|call|>"
    ),
    "harmony, stripped": family(lambda n, a: f"assistantcommentary to=functions.{n}json{dumps(a)}"),
    "deepseek 3": deepseek(lambda n, a: f"function{token('tool sep')}{n}\n```json\n{a}\n```"),
    "deepseek 3.1": deepseek(lambda n, a: f"{n}{token('tool sep')}{a}"),
    "deepseek 3.2": family(dsml, f"<{BAR}DSML{BAR}function_calls>\n", "\n", f"\n</{BAR}DSML{BAR}function_calls>"),
    "kimi": family(
        lambda n, a: f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{dumps(a)}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    "gemma": family(lambda n, a: f"<|tool_call>call:{n}{gemma(a)}<tool_call|>", between=""),
    "command r": family(
        lambda n, a: dumps({"tool_call_id": "0", "tool_name": n, "parameters": a}),
        "<|START_ACTION|>[\n",
        ",\n",
        "\n]<|END_ACTION|>",
    ),
    "internlm": family(lambda n, a: f"<|action_start|><|plugin|>\n{envelope(n, a, 'parameters')}<|action_end|>"),
    "name in the tag": family(lambda n, a: f'<tool_call name="{n}">{dumps(a)}</tool_call>'),
    "minimax": family(invoke, "<minimax:tool_call>\n", "\n", "\n</minimax:tool_call>"),
}
BARE = {
    "json": family(envelope),
    "llama json": family(lambda n, a: envelope(n, a, "parameters")),
    "json list": family(envelope, "[", ", ", "]"),
    "fenced json": family(envelope, "```json\n", "\n", "\n```"),
    "openai": family(
        lambda n, a: dumps({"type": "function", "function": {"name": n, "arguments": dumps(a)}}),
        '{"tool_calls": [',
        ", ",
        "]}",
    ),
    "python": family(python),
    "python list": family(python, "[", ", ", "]"),
    "gemma 3": family(python, "```tool_code\n", "\n", "\n```"),
    "gemini": family(lambda n, a: f"print(default_api.{python(n, a)})", "```tool_code\n", "\n", "\n```"),
    "parallel": family(
        lambda n, a: dumps({"recipient_name": f"functions.{n}", "parameters": a}), '{"tool_uses": [', ", ", "]}"
    ),
    "mistral, stripped": family(lambda n, a: f"{n}{dumps(a)}", between=""),
    "react": family(lambda n, a: f"Action: {n}\nAction Input: {dumps(a)}"),
}
FAMILIES = MARKED | BARE
