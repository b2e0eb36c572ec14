"""Holding a submission against the stored thread, and starting only what is new in it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.agent import Agent
from ferrule.conversation import Conversation
from ferrule.core.canonical import digest
from ferrule.core.errors import CallNotReady, ConfigError, ResumeError, ThreadBusy
from ferrule.core.messages import Media
from ferrule.core.positions import position_before
from ferrule.loop.prompts import user_message
from ferrule.stores import ThreadInfo
from ferrule.web.browser_tools import KEPT, BrowserTools, browser_tools
from ferrule.web.submission import NotAwaited, Rejected, Submission, WebLimits
from ferrule.web.threads import Branch, Branches
from ferrule.web.transcript import Access, Exchange, exchanges_in

if TYPE_CHECKING:
    from ferrule.temporal import Client

_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # while another request for the thread is just ahead of this one
_ACTED_ON = "These words were acted on, and then edited. Load the thread again, or send them as a new message."
BUSY = "A run is under way on this thread. Wait for it, or cancel it."


@dataclass
class Reading:
    """A thread as one request has read it."""

    branch: Branch
    chat: Conversation[Any, Any]
    exchanges: list[Exchange]
    current: Exchange | None  # the one that the response is about
    deps: Any = None

    @property
    def is_running(self) -> bool:
        """Also if its process has died, since watching it carries it on."""
        return bool(self.exchanges) and not self.exchanges[-1].ending


class AgentService:
    def __init__(
        self, agent: Agent[Any, Any], limits: WebLimits, workers: "Client[Any] | None", access: Access
    ) -> None:
        self.agent, self.branches = agent, Branches(agent)
        self._store = self.branches.store
        self._limits, self._workers, self._access = limits, workers, access
        self._starting: dict[str, list[str]] = {}  # by owner, the threads that the store may not show as running yet
        self._agent_with = lru_cache(KEPT)(self._add_tools)

    async def read(self, id: str, owner: str, deps: Any = None, until: int | None = None) -> Reading:
        branch = await self.branches.current(id, owner)
        exchanges = exchanges_in(await self._store.read(branch.name), self._access, until) if branch.info else []
        chat = self._chat(branch, branch.note.get("tools"))
        return Reading(branch, chat, exchanges, exchanges[-1] if exchanges else None, deps)

    async def submit(self, submission: Submission, owner: str, deps: Any) -> Reading:
        """Of two requests that race, the second finds on its next try that the first has done its work."""
        for seconds in _RETRY_SECONDS:
            try:
                return await self._submit(submission, await self.read(submission.thread, owner, deps))
            except CallNotReady:
                raise
            except (ThreadBusy, ResumeError):
                await asyncio.sleep(seconds)
        raise Rejected(409, BUSY)

    async def cancel(self, branch: Branch) -> None:
        if self._workers:
            await self._workers.cancel(branch.name, owner=branch.owner)
        else:
            await self._chat(branch).cancel()

    async def _submit(self, submission: Submission, reading: Reading) -> Reading:
        named = _exchange_of(submission.message_id, reading.exchanges)
        spent = reading.branch.note.get("spent", ())
        is_resent = _mark("run", submission.run_id) in spent
        if submission.prompt and not named:
            if _mark("message", submission.message_id) in spent:
                raise Rejected(409, "This message was left behind by an edit. Load the thread again.")
            if reading.is_running and reading.branch.info and self._is_under_way(reading.branch.info):
                raise Rejected(409, BUSY)
            _require_decided(submission, reading.current)
            return await self._ask(submission, reading, submission.prompt)
        if answers := _new_answers(submission, reading):
            return await self._go_on(submission, reading, **answers)
        if not named:
            return reading
        if submission.prompt and named.prompt_id == submission.message_id and not is_resent:
            if submission.may_edit and not named.has_prompt(submission.prompt):
                if _wording_mark(named.prompt_id, submission.prompt) in spent:
                    raise Rejected(409, _ACTED_ON)
                return await self._ask(submission, reading, submission.prompt, replacing=named)
            if _regenerates(submission, reading, named):
                return await self._ask(submission, reading, _prompt_of(named), replacing=named)
        if named is reading.current and named.has_failed:
            return await self._go_on(submission, reading)
        reading.current = named
        return reading

    async def _ask(
        self, submission: Submission, reading: Reading, prompt: Sequence[str | Media], replacing: Exchange | None = None
    ) -> Reading:
        branch, request_id = reading.branch, submission.message_id
        self._chat(branch, submission.tools)  # a faulty definition is refused before anything is stored
        async with self._counted(branch):
            if replacing:
                branch = await self._fork(reading, replacing)
            await self._keep_note(branch, submission.tools, submission.run_id)
            chat = self._chat(branch, submission.tools)
            if self._workers:
                await self._workers.start(prompt, thread=branch.name, owner=branch.owner, request_id=request_id)
            else:
                position = await chat.start(prompt, deps=reading.deps, request_id=request_id)
        # A thread that was read whole and has only gained this prompt need not be read again.
        length = branch.info.entries if branch.info else 1
        if self._workers or replacing or position != position_before(length):
            reading = await self.read(branch.id, branch.owner, reading.deps)
            reading.current = _exchange_of(request_id, reading.exchanges)
            if reading.current:
                return reading
            position = (await chat.load()).turn_position  # a hook has stopped the prompt already
        exchange = Exchange(user_message(prompt, request_id), position, branch.forked_from, self._access)
        return Reading(branch, chat, [*reading.exchanges, exchange], exchange, reading.deps)

    async def _fork(self, reading: Reading, replacing: Exchange) -> Branch:
        """The old branch is stopped first, so that the new one knows of every write that it left in doubt."""
        old, turns = reading.branch, reading.exchanges.index(replacing)
        new = old.numbered(old.number + 1)
        await self.cancel(old)
        left_behind = [_mark("message", each.prompt_id) for each in reading.exchanges[turns + 1 :]]
        if replacing.has_writes or not replacing.ending:  # a late copy of its request would look like another edit
            left_behind.append(_wording_mark(replacing.prompt_id, _prompt_of(replacing)))
        await self._store.set_note(new.name, {**old.note, "spent": [*old.note.get("spent", ()), *left_behind]})
        try:
            await self._chat(old).fork(turns, thread=new.name)
        except ConfigError:
            raise ThreadBusy("Another request has forked the thread.") from None
        return new.numbered(new.number, await self._store.info(new.name))

    async def _go_on(self, submission: Submission, reading: Reading, **answers: Any) -> Reading:
        branch, tools = reading.branch, submission.tools or reading.branch.note.get("tools", [])
        reading.chat = self._chat(branch, tools)
        async with self._counted(branch):
            await self._keep_note(branch, tools)
            if self._workers:
                await self._workers.resume(branch.name, owner=branch.owner, **answers)
            else:
                await reading.chat.start_resume(deps=reading.deps, **answers)
        reading.exchanges[-1].end(None)
        return reading

    async def _keep_note(self, branch: Branch, tools: list[dict[str, Any]], run_id: str = "") -> None:
        """With it, any process can carry the run on, and knows the request if it comes again."""
        if run_id or tools != branch.note.get("tools", []):
            spent = [*branch.note.get("spent", ()), *([_mark("run", run_id)] if run_id else [])]
            await self._store.set_note(branch.name, {"tools": tools, "spent": spent})

    @asynccontextmanager
    async def _counted(self, branch: Branch) -> AsyncIterator[None]:
        """Refuse a run beyond the owner's limit."""
        starting = self._starting.setdefault(branch.owner, [])
        others = set(starting)
        starting.append(branch.name)
        try:
            unfinished = await self._store.unfinished(branch.owner)
            others.update(info.thread for info in unfinished if self._is_under_way(info))
            if len(others - {branch.name}) >= self._limits.runs:
                raise Rejected(429, f"You may have {self._limits.runs} runs at once. Wait for one to end.")
            yield
        finally:
            starting.remove(branch.name)
            if not starting:
                del self._starting[branch.owner]

    def _is_under_way(self, unfinished: ThreadInfo) -> bool:
        """One that nobody holds has died, unless it waits for a worker."""
        return unfinished.status == "running" or self._workers is not None

    def _chat(self, branch: Branch, tools: list[dict[str, Any]] | None = None) -> Conversation[Any, Any]:
        agent = self._agent_with(msgspec.json.encode(tools)) if tools else self.agent
        return agent.conversation(branch.name, owner=branch.owner)

    def _add_tools(self, definitions: bytes) -> Agent[Any, Any]:
        agent, toolset = self.agent.replace(), browser_tools(msgspec.json.decode(definitions))
        if not any(isinstance(each, BrowserTools) for each in agent.registry.toolsets):
            agent.add(toolset)
        return agent


def _exchange_of(message_id: str, exchanges: Sequence[Exchange]) -> Exchange | None:
    """The turn that a user's message began, or that it steered."""
    return next((each for each in exchanges if message_id == each.prompt_id or message_id.startswith(each.id)), None)


def _new_answers(submission: Submission, reading: Reading) -> dict[str, dict[str, Any]]:
    """The arguments of `resume`, for the calls that wait. Answers that were taken before are passed over."""
    asked = {id for exchange in reading.exchanges for id in exchange.approvals}
    if not asked.issuperset(submission.decisions):
        raise NotAwaited("No such call waits on this thread.")
    if not (exchange := reading.current):
        return {}
    answers: dict[str, dict[str, Any]] = defaultdict(dict)
    for call in exchange.waiting:
        if call.kind == "result" and call.id in submission.results:
            if not exchange.is_for_client(call):
                raise NotAwaited(f"The result of {call.name} comes from the server, and not from a client.")
            answers["results"][call.id] = submission.results[call.id]
        elif call.kind == "approval" and (decision := submission.decisions.get(exchange.approval_id(call))):
            if decision.approved:
                answers["approve"][call.id] = decision.arguments
            else:
                answers["deny"][call.id] = decision.reason
    return answers


def _require_decided(submission: Submission, latest: Exchange | None) -> None:
    for call in latest.pending if latest and submission.must_decide else ():
        decision = latest and submission.decisions.get(latest.approval_id(call))
        if call.kind == "approval" and (not decision or decision.approved):
            raise NotAwaited("A call waits for a decision. Resume with it, or cancel it, before a new message.")


def _regenerates(submission: Submission, reading: Reading, named: Exchange) -> bool:
    """Whether a prompt that the thread has had asks for another answer, and is not merely being sent again."""
    if named is reading.exchanges[-1] and named.has_failed and named.has_writes:
        return False  # it is tried again from where it failed, so that the model knows what it has done
    later = reading.exchanges[reading.exchanges.index(named) :]
    is_harmless = all(each.ending and not each.has_writes for each in later)
    if not submission.regenerate:
        # In AG-UI, a client that regenerates and one that lost its connection send the same: the prompt, in a new run.
        return bool(submission.run_id) and is_harmless and not any(each.waiting for each in later)
    if submission.run_id or submission.answer_id == named.id:  # a copy of this request will be known for one
        return True
    # The AI SDK's plain `regenerate()` is the same each time, and is also how a client retries after an error.
    # It means the last turn. One that names the prompt may mean any, and one that names an old answer is a copy.
    means_it = submission.answer_id == named.prompt_id if submission.answer_id else len(later) == 1
    return means_it and is_harmless


def _prompt_of(exchange: Exchange) -> list[str | Media]:
    return [part if isinstance(part, Media) else part.text for part in exchange.prompt.parts]


def _wording_mark(message_id: str, prompt: Sequence[str | Media]) -> str:
    parts = [sha256(part.data).hexdigest() if isinstance(part, Media) else part for part in prompt]
    return _mark("wording", message_id, *parts)


def _mark(kind: str, *ids: str) -> str:
    return digest([kind, *ids])[:12]
