"""What both stores promise."""

import asyncio
import gc
import inspect
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from ferrule import Agent, Media
from ferrule.core.entries import Entry, Finished
from ferrule.errors import ConfigError, ResumeError, StoreError, ThreadBusy
from ferrule.messages import Text, ToolResult, User
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, call
from tests.stores import processes
from tests.stores.services import sql

A, B, C = (User((Text(text),)) for text in "abc")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


async def write(store, thread, *entries):
    claim = await store.claim(thread)
    await claim.append(len(await store.read(thread)), entries, durable=True)
    await claim.release()


def expire(location):
    sql(location, "UPDATE ferrule_threads SET expires = 0")


@pytest.mark.parametrize("thread", ["plain", "it's 100% _?\\ %s", "日本語 😀", "'); DROP TABLE ferrule_entries; --"])
async def test_entries_come_back_as_they_were(store, location, thread):
    entries = [User((Text("nul \0 é 😀 %s ?"), Media(bytes(range(256)), "image/png")), at=1.5), Finished("done")]
    await write(store, thread, *entries)
    assert await open_store(location).read(thread) == entries
    assert [info.thread for info in await store.threads()] == [thread]
    assert await store.read("another") == []


async def test_an_append_that_is_made_again_stores_nothing_twice(store):
    claim = await store.claim("t")
    await claim.append(0, [A], durable=False)
    await claim.append(0, [A, B], durable=True)
    await claim.append(2, [C], durable=False)
    assert await store.read("t") == [A, B, C]


async def test_an_append_that_fails_stores_none_of_its_entries(store):
    await write(store, "t", A)
    claim = await store.claim("t")
    for position in (0, 2):
        with pytest.raises(StoreError, match="has 1 entries"):
            await claim.append(position, [B], durable=True)
    with pytest.raises(StoreError, match="cannot be stored as JSON"):
        await claim.append(1, [B, User((Text("x", native=object()),))], durable=True)
    assert await store.read("t") == [A]


async def test_a_thread_has_one_writer(store, location):
    claim = await store.claim("t")
    for second in (store, open_store(location)):
        with pytest.raises(ThreadBusy, match=f"'t' is in use by process {os.getpid()}"):
            await second.claim("t")
    await store.claim("other")
    await claim.release()
    with pytest.raises(ThreadBusy):
        await claim.append(0, [A], durable=True)
    await store.claim("t")


async def test_a_stale_writer_and_its_children_can_neither_append_nor_release(store, location):
    stale, child = await store.claim("t"), await store.claim("t~>c")
    sql(location, "UPDATE ferrule_threads SET expires = 0 WHERE name = 't'")
    fresh = await store.claim("t")
    for claim in (stale, child):
        with pytest.raises(ThreadBusy, match="has lost the thread"):
            await claim.append(0, [A], durable=True)
        await claim.release()
    await fresh.append(0, [B], durable=True)
    assert await store.read_family("t") == {"t": [B]}


async def test_a_stale_writer_cannot_reach_a_new_thread_of_the_same_name(store, location):
    stale = await store.claim("t")
    expire(location)
    await store.delete("t")
    await store.claim("t")
    with pytest.raises(ThreadBusy):
        await stale.append(0, [A], durable=True)


async def test_a_run_that_loses_its_lease_in_a_tool_begins_no_further_effect(store, location):
    paid, rival = [], Agent("a", config=ScriptedModel(call("pay", number=1), "Unsure."), store=store)

    @rival.tool(exclusive=True)
    async def pay(number: int):
        paid.append(number)
        if len(paid) == 1:
            expire(location)
            assert (await rival.resume("t")).text == "Unsure."

    agent = rival.replace(config=ScriptedModel([call("pay", number=1), call("pay", number=2)]))
    with pytest.raises(ThreadBusy, match="has lost the thread"):
        await agent.ask("Go.", thread="t")
    assert paid == [1, 2]
    statuses = [entry.status for entry in await store.read("t") if isinstance(entry, ToolResult)]
    assert statuses == ["unknown", "ok", "denied"]


@pytest.mark.parametrize("rival", ["claim", "delete"])
async def test_a_run_that_loses_its_lease_just_before_a_child_begins_has_no_effect_through_it(store, location, rival):
    class Freeze:
        async def on_call(self, call, proceed):
            expire(location)
            await getattr(store, rival)("t")
            return await proceed(call)

    paid, child = [], Agent("child", config=ScriptedModel(call("pay"), "Paid."))
    child.tool(lambda: paid.append(1), name="pay")
    model = ScriptedModel(call("child", task="Pay."))
    with pytest.raises(ThreadBusy, match="has lost the thread"):
        await Agent("a", config=model, tools=[child], store=store, middleware=[Freeze()]).ask("Go.", thread="t")
    assert (paid, sql(location, "SELECT name FROM ferrule_threads WHERE name <> 't'")) == ([], [])


async def test_a_lease_outlives_its_term_even_if_the_event_loop_is_blocked(store):
    store.lease = 1
    claim = await store.claim("t")
    time.sleep(1.6)
    with pytest.raises(ThreadBusy):
        await store.claim("t")
    await claim.append(0, [A], durable=True)


@posix
async def test_a_killed_writers_thread_is_free_at_once(store, location):
    with processes.start(processes.hold, location, "t", 3600) as process:
        assert process.stdout.readline() == "ready\n"
        with pytest.raises(ThreadBusy, match=str(process.pid)):
            await store.claim("t")
        process.kill()
        if Path("/proc").exists():
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # which leaves it a zombie
        else:
            process.wait()
        await store.claim("t")


@posix
async def test_a_frozen_writer_is_refused_when_it_wakes(store, location):
    with processes.start(processes.hold, location, "t", 3600) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)
        expire(location)
        await write(store, "t", A)
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n")[0] == "refused\n"
    assert await store.read("t") == [A]


async def test_a_writer_on_another_machine_keeps_its_lease_to_the_end(store, location):
    await store.claim("t")
    sql(location, "UPDATE ferrule_threads SET holder = 'token 4194000 elsewhere'")
    with pytest.raises(ThreadBusy, match="process 4194000 on elsewhere"):
        await store.claim("t")
    expire(location)
    await store.claim("t")


async def test_the_listing(store):
    assert await store.threads() == []
    await write(store, "paused", User((Text("x" * 5000),)), Finished("paused"))
    await write(store, "paused~>child", B)
    await write(store, "crashed", A)
    await write(store, "done", A, Finished("limit"))
    await write(store, "done", B, Finished("done"))
    claim = await store.claim("running")
    await claim.append(0, [C], durable=False)
    await store.set_note("done", {"model": "m"})
    await store.set_note("not begun", {"model": "m"})
    threads = await store.threads()
    assert [(info.thread, info.status, info.entries, info.prompt[:1], info.note) for info in threads] == [
        ("running", "running", 1, "c", {}),
        ("done", "done", 4, "a", {"model": "m"}),
        ("crashed", "interrupted", 1, "a", {}),
        ("paused", "paused", 2, "x", {}),
    ]
    assert len(threads[3].prompt) < 300 and time.time() - 600 < threads[1].created < threads[1].updated
    assert await store.threads(2) == threads[:2]
    assert (await store.info("done"), await store.info("not begun")) == (threads[1], None)


async def test_export_and_delete_take_the_children_and_nothing_else(store):
    others = ["t~", "t~?", "t2", "T", "t2~>c", "t~~>c"]
    for thread in ["t", "t~>c", "t~>c~>d", *others]:
        await write(store, thread, A)
    await store.set_note("t", {"k": [1]})
    exported = json.loads(json.dumps(await store.export("t")))
    assert (exported["format"], exported["note"], list(exported["children"])) == (2, {"k": [1]}, ["t~>c", "t~>c~>d"])
    assert msgspec.convert(exported["entries"], list[Entry]) == [A]
    assert (await store.delete("t"), await store.delete("t")) == (True, False)
    assert (await store.read_family("t"), await store.note("t")) == ({}, {})
    assert [await store.read(thread) for thread in others] == [[A]] * len(others)
    with pytest.raises(StoreError, match="no thread 't'"):
        await store.export("t")


async def test_a_running_thread_cannot_be_deleted(store):
    claim = await store.claim("t")
    await claim.append(0, [A], durable=True)
    with pytest.raises(ThreadBusy):
        await store.delete("t")
    await claim.append(1, [B], durable=True)


async def test_resuming_a_mistyped_name_leaves_nothing_behind(store, location):
    with pytest.raises(ResumeError, match="no thread 'typo'"):
        await Agent("a", config=ScriptedModel(), store=store).resume("typo")
    assert sql(location, "SELECT * FROM ferrule_threads") == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE ferrule_entries SET format = 3 WHERE position = 1", "newer Ferrule, in format 3"),
        ("UPDATE ferrule_entries SET body = '{\"type\":' WHERE position = 1", "entry 1 is unreadable"),
        ("DELETE FROM ferrule_entries WHERE position = 1", "entry 1 is missing"),
        ("""UPDATE ferrule_entries SET body = '{"type":"Decided","call_id":"x","approved":true}'""", "is damaged"),
    ],
)
async def test_a_thread_that_cannot_be_read_is_refused_untouched(store, location, damage, message):
    await write(store, "t", A, B, C)
    sql(location, damage)
    before = sql(location, "SELECT * FROM ferrule_entries")
    with pytest.raises(StoreError, match=message):
        await Agent("a", config=ScriptedModel("Hi."), store=store).ask("Hello.", thread="t")
    assert sql(location, "SELECT * FROM ferrule_entries") == before
    assert await store.delete("t")


@pytest.mark.slow
def test_eight_processes_can_make_one_store_at_once(location):
    with ExitStack() as stack:
        racers = [stack.enter_context(processes.start(processes.create, location, number)) for number in range(8)]
        assert processes.race(racers) == ["Hello."] * 8


def test_one_store_serves_many_runs_on_many_event_loops(store):
    agent = Agent("a", config=ScriptedModel(then=lambda request: request.messages[0].text), store=store)

    async def many(loop):
        return await asyncio.gather(*(agent.ask(f"{loop}.{run}", thread=f"{loop}.{run}") for run in range(25)))

    with ThreadPoolExecutor(4) as pool:
        replies = [reply for batch in pool.map(lambda loop: asyncio.run(many(loop)), range(4)) for reply in batch]
    assert all(reply.text == reply.thread for reply in replies)
    assert [info.status for info in asyncio.run(store.threads())] == ["done"] * 100


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts descriptors in /proc")
def test_stores_that_are_never_closed_leave_no_thread_or_descriptor(location):
    def held():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    threads, descriptors = held()
    for number in range(20):
        asyncio.run(Agent("a", config=ScriptedModel("Hi."), store=open_store(location)).ask(".", thread=str(number)))
    gc.collect()
    deadline = time.monotonic() + 3  # well before idleness would close them
    while held()[0] > threads or held()[1] > descriptors:
        assert time.monotonic() < deadline, held()
        time.sleep(0.02)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_has_its_own_connection_and_none_of_the_leases(store):
    claim = await store.claim("parent")

    async def child():
        await write(store, "child", B)
        with pytest.raises(ThreadBusy):
            await store.claim("parent")

    if not (pid := os.fork()):
        os._exit(int(bool(ThreadPoolExecutor().submit(asyncio.run, child()).exception())))
    await claim.append(0, [A], durable=True)
    assert os.waitpid(pid, 0)[1] == 0
    assert (await store.read("parent"), await store.read("child")) == ([A], [B])


@pytest.mark.parametrize("lease", [0, -1, float("nan"), float("inf"), "30"])
def test_a_lease_must_be_a_sensible_time(store, location, lease):
    with pytest.raises(ConfigError, match="lease"):
        type(store)(location, lease=lease)


def test_every_async_method_has_a_sync_form(store):
    methods = [name for name, _ in inspect.getmembers(store, inspect.iscoroutinefunction) if not name.startswith("_")]
    assert [name for name in methods if not hasattr(store, f"{name}_sync")] == []

    entries = [User((Text("Hello."),))]
    claim = store.claim_sync("t")
    claim.append_sync(0, entries, durable=True)
    with pytest.raises(ThreadBusy):
        store.delete_sync("t")
    claim.release_sync()
    assert store.read_sync("t") == entries
    assert [info.prompt for info in store.threads_sync(limit=1)] == ["Hello."]
    assert store.delete_sync(thread="t")
