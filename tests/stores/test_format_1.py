"""Every version must open the first format's file, and go on with its threads."""

import shutil
from pathlib import Path

import pytest

from ferrule.stores import SQLiteStore
from ferrule.testing import call
from tests.stores.format_1 import EVERYTHING, NOTE, shop


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path))


async def test_it_lists_and_every_kind_of_entry_reads_as_it_was_written(store):
    statuses = {info.thread: info.status for info in await store.threads()}
    assert statuses == {"everything": "limit", "crashed": "interrupted", "done": "done", "paused": "paused"}
    assert (await store.read("everything"), await store.note("everything")) == (EVERYTHING, NOTE)
    assert (await shop(store, [], ["Checked."]).resume("everything")).text == "Checked."


async def test_its_pending_approval_can_still_be_given(store):
    ran = []
    agent = shop(store, ran, ["Done."], ["Refunded."])
    await agent.resume("paused", approve=(await agent.resume("paused")).pending)
    assert ran == ["refund 7"]


async def test_its_interrupted_write_is_still_not_repeated(store):
    ran = []
    reply = await shop(store, ran, [call("pay", amount=9), "Unsure."]).resume("crashed")
    assert (reply.messages[2].status, reply.messages[4].status, ran) == ("unknown", "denied", [])
