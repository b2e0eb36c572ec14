import runpy

import pytest

from ferrule import Tool
from ferrule.tools.executor import invoke
from tests.support import result_of, shared

FIELD = runpy.run_path(str(shared("field-cases/signatures.py")))


@pytest.mark.parametrize("case", FIELD["CASES"], ids=lambda case: case[0])
async def test_signature(case):
    id, function, arguments, properties, required, is_right = case
    tool = Tool(function)
    assert set(tool.parameters["properties"]) == properties
    assert set(tool.parameters["required"]) == required
    assert is_right(await invoke(tool, tool.check(arguments).values, None))
    spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    assert FIELD["SPEC_CHECKS"].get(id, bool)(spec)
    if refused := FIELD["MUST_REJECT"].get(id):
        assert "did not run" in (await result_of(tool, refused)).text
