"""The real clients, with their default settings. After each run they must hold exactly the stored messages."""

import pytest

from tests.web.support import node

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("script", "package"), [("with_ag_ui.cjs", "ag-ui"), ("with_ai_sdk.cjs", "ai"), ("with_ai_sdk.cjs", "ai7")]
)
async def test_a_real_client(site, script, package):
    process = await node(script, site.url, package)
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert site.effects == [["ann", "refund", 101], ["ann", "refund", 102]]
