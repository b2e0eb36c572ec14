"""Reading a part of a store: a thread's tail, one result, a checkpoint, a page of the listing."""

import pytest

from ferrule.core.entries import Finished, Nested, Owned
from ferrule.errors import ConfigError, StoreError, ThreadBusy
from ferrule.messages import Text, ToolResult, User
from tests.stores.services import sql
from tests.stores.test_contract import A, B, C, expire, write


async def test_reading_from_a_position_touches_no_earlier_entry(store, location):
    await write(store, "t", A, B, C, A)
    sql(location, "UPDATE ferrule_entries SET body = 'damaged' WHERE position = 0")
    assert [await store.read("t", start) for start in (1, 3, 4, 99)] == [[B, C, A], [A], [], []]
    sql(location, "DELETE FROM ferrule_entries WHERE position = 2")
    with pytest.raises(StoreError, match="entry 2 is missing"):
        await store.read("t", 2)
    with pytest.raises(ConfigError, match="negative"):
        await store.read("t", -1)


async def test_a_result_is_found_by_its_id_alone(store, location):
    ids = ["c1", "c10", "C1", "", 'q"\\%_?', "nul\0", "日本 😀", "x" * 47, "x" * 5000, "x" * 5000 + "y"]
    results = [ToolResult(id, "f", "ok", f"\0 {number}", whole="all") for number, id in enumerate(ids)]
    nested = [Nested(("c1",), ToolResult(id, "f", "ok", "inner")) for id in ("c1", "inner")]
    await write(store, "t", ToolResult("damaged", "f", "ok", ""), *results, *nested)
    await write(store, "other", ToolResult("c1", "f", "ok", "other"), ToolResult("c2", "f", "ok", "other"))
    sql(location, "UPDATE ferrule_entries SET body = substr(body, 1, 45) WHERE body LIKE '%damaged%'")
    assert [await store.result("t", id) for id in ids] == results
    assert [await store.result("t", id) for id in ("c", "c2", "inner", "x" * 4999)] == [None] * 4
    assert await store.result("none", "c1") is None


async def test_a_request_is_found_by_its_id_alone(store):
    ids = ["1", "m1", 'q"\\%_?', "日本 😀", "x" * 200, "y" + "x" * 199]
    prompts = [User((Text(f"\0 {number}"),), at=1.5, keep=True, request_id=id) for number, id in enumerate(ids)]
    quoting = User((Text(',"request_id":"quoted"}'),))
    await write(store, "t", *prompts, quoting, Nested(("c",), User((), request_id="inner")))
    await write(store, "other", User((), request_id="m2"))
    assert [await store.has_request("t", id) for id in ids] == [True] * len(ids)
    for id in ("", "m", "M1", "m2", "quoted", "inner", "x" * 199, "z" + "x" * 199):
        assert not await store.has_request("t", id)


async def test_of_two_results_with_one_id_the_later_is_found(store):
    await write(store, "t", ToolResult("c", "z", "ok", "first"), ToolResult("c", "a", "ok", "second"))
    assert (await store.result("t", "c")).text == "second"


async def test_a_checkpoint_is_replaced_fenced_and_deleted_with_its_thread(store, location):
    assert await store.checkpoint("t") is None
    claim = await store.claim("t")
    await claim.append(0, [A], durable=False)
    before = await store.export("t")
    for body in (bytes(range(256)) * 4000, b"", b"last"):
        await claim.save_checkpoint(body)
        assert await store.checkpoint("t") == body
    assert (await store.export("t"), await store.checkpoint("other")) == (before, None)
    expire(location)
    await (await store.claim("t")).release()
    with pytest.raises(ThreadBusy):
        await claim.save_checkpoint(b"stale")
    assert await store.checkpoint("t") == b"last"
    await store.delete("t")
    unused = await store.claim("unused")
    await unused.save_checkpoint(b"x")
    await unused.release()
    assert sql(location, "SELECT * FROM ferrule_checkpoints") == []


async def test_the_owner_and_the_first_prompt_are_listed(store):
    note = User((Text("A note."),), note=True)
    await write(store, "apart", Owned("ann"))
    await write(store, "apart", note)
    await write(store, "apart", B)
    await write(store, "apart", C)
    await write(store, "fork", Owned("bob"), note, Nested(("c",), C), A, *[B, Finished("done")] * 2000)
    await write(store, "open", C)
    listed = [(info.thread, info.owner, info.prompt, info.entries) for info in await store.threads()]
    assert listed == [("open", None, "c", 1), ("fork", "bob", "a", 4004), ("apart", "ann", "b", 4)]
    assert await store.threads(owner="ann") == [await store.info("apart")]
    assert [await store.threads(owner=owner) for owner in ("", "%", "Ann")] == [[], [], []]


@pytest.mark.parametrize("owner", [None, "ann"])
async def test_pages_skip_and_repeat_nothing(store, location, owner):
    for number in range(14):
        await write(store, f"t{number}", Owned("ann" if number % 2 else "bob"), A)
    everything = await store.threads(owner=owner)
    assert len(everything) == (7 if owner else 14)
    assert await store.threads(3, owner=owner, before=everything[2].updated) == everything[3:6]
    sql(location, "UPDATE ferrule_threads SET updated = 1000.25 WHERE id > 3")
    paged = await store.threads(3, owner=owner)
    while page := await store.threads(3, owner=owner, before=paged[-1]):
        paged += page
    assert paged == await store.threads(owner=owner)
    with pytest.raises(ConfigError, match="ThreadInfo"):
        await store.threads(before="t3")


async def test_every_lookup_uses_its_index(store, location, monkeypatch):
    await write(store, "t", Owned("ann"), *[ToolResult(f"c{number}", "f", "ok", "") for number in range(3000)])
    sql(
        location,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) "
        "INSERT INTO ferrule_threads (name, length, updated, owner, ending) "
        "SELECT 'n' || i, 1, i, 'o' || i % 20, 'done' FROM n",
    )
    on_sqlite = location.endswith(".db")
    if not on_sqlite:
        sql(location, "ANALYZE ferrule_threads, ferrule_entries")
    last, select, plans = await store.info("n4000"), store._select, []

    async def explain(thread, statement, values, convert=None):
        rows = await select(thread, f"EXPLAIN {'QUERY PLAN' if on_sqlite else ''} {statement}", values)
        plans.append(str(rows))
        return []

    monkeypatch.setattr(store, "_select", explain)
    for before in (None, last, last.updated):
        await store.threads(20, before=before)
        assert "ferrule_latest" in plans[-1] and "by_owner" not in plans[-1]
        await store.threads(20, before=before, owner="o1")
        assert "ferrule_latest_by_owner" in plans[-1]
    assert not [plan for plan in plans if "Sort" in plan or "B-TREE" in plan]
    await store.result("t", "c7")
    assert "ferrule_results" in plans[-1]
    await store.has_request("t", "m1")
    assert "ferrule_requests" in plans[-1]
    await store.unfinished("o1")
    assert "ferrule_unfinished" in plans[-1]
    await store.read("t", 2990)
    assert "position>" in plans[-1] or "Index Cond: ((thread" in plans[-1]
