"""Comparing a submission with the stored thread, and starting only what is new in it."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
from ferrule.web.browser_tools import KEPT, with_browser_tools
from ferrule.web.submission import Json, NotAwaited, Rejected, Submission, WebLimits
from ferrule.web.threads import Branch, Branches
from ferrule.web.transcript import Access, ShownTurn
from ferrule.web.view import ThreadView

if TYPE_CHECKING:
    from ferrule.temporal import Client

BUSY = "A run is under way on this thread. Wait for it, or cancel it."
_ACTED_ON = "These words were acted on, and then edited. Load the thread again, or send them as a new message."
_LEFT_BEHIND = "This message was left behind by an edit. Load the thread again."
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # while another request for the thread is just ahead of this one
# What `ShownTurn` calls a user's message that came with no id: a prompt from the server's code, or steering words.
_MADE_UP_ID = re.compile(r"prompt-\d+|[0-9a-f]{16}-\d+-\d+")


class AgentService:
    def __init__(
        self, agent: Agent[Any, Any], limits: WebLimits, access: Access, workers: "Client[Any] | None"
    ) -> None:
        self.agent, self.limits, self.access = agent, limits, access
        self.branches = Branches(agent)
        self._store = self.branches.store
        self._workers = workers
        self._starting: dict[str, list[str]] = {}  # by owner, the threads that the store may not show as running yet
        self._agent_with = lru_cache(KEPT)(self._add_tools)

    async def read(
        self,
        id: str,
        owner: str,
        deps: Any = None,
        *,
        turns: int | None = None,
        until: int | None = None,
    ) -> ThreadView:
        branch = await self.branches.current(id, owner)
        view = ThreadView(self._store, self.access, branch, self.chat(branch, branch.tools), deps)
        await view.read_latest(turns, until)
        return view

    async def submit(self, submission: Submission, owner: str, deps: Any) -> ThreadView:
        """Of two requests that race, the second finds on its next try that the first has done its work."""
        for seconds in _RETRY_SECONDS:
            try:
                return await self._submit(submission, await self._read_for(submission, owner, deps))
            except CallNotReady:
                raise
            except (ThreadBusy, ResumeError):
                await asyncio.sleep(seconds)
        raise Rejected(409, BUSY)

    async def cancel(self, branch: Branch) -> None:
        if self._workers:
            await self._workers.cancel(branch.name, owner=branch.owner)
        else:
            await self.chat(branch).cancel()

    async def _read_for(self, submission: Submission, owner: str, deps: Any) -> ThreadView:
        """The view has every turn that the submission refers to."""
        view = await self.read(submission.thread, owner, deps)
        if not view.is_whole and await self._may_refer_further_back(submission, view):
            await view.read_earlier()
        return view

    async def _may_refer_further_back(self, submission: Submission, view: ThreadView) -> bool:
        message_id = submission.message_id
        if not all(map(view.has_asked, submission.decisions)):
            return True
        if not message_id or view.turn_of(message_id):
            return False
        if not submission.prompt or _MADE_UP_ID.fullmatch(message_id):
            return True
        return await self._store.has_request(view.branch.name, message_id)

    async def _submit(self, submission: Submission, view: ThreadView) -> ThreadView:
        turn = view.turn_of(submission.message_id)
        if submission.prompt and not turn:
            await self._require_room_for_prompt(submission, view)
            return await self._ask(submission, view, submission.prompt)
        if answers := _new_answers(submission, view):
            return await self._resume(submission, view, **answers)
        _require_same_decisions(submission, view)
        if not turn:
            return view
        if prompt := await self._prompt_in_place_of(turn, submission, view):
            return await self._ask(submission, view, prompt, replacing=turn)
        if turn is view.current and turn.has_failed:
            return await self._resume(submission, view)
        view.current = turn
        return view

    async def _require_room_for_prompt(self, submission: Submission, view: ThreadView) -> None:
        branch, latest = view.branch, view.current
        if branch.number and await self.branches.has_mark(branch, _mark("message", submission.message_id)):
            raise Rejected(409, _LEFT_BEHIND)
        if view.is_running and branch.info and self._is_under_way(branch.info):
            raise Rejected(409, BUSY)
        if not (latest and submission.must_decide):
            return
        for call in latest.pending:
            decision = submission.decisions.get(latest.approval_id(call))
            if call.kind == "approval" and (not decision or decision.approved):
                raise NotAwaited("A call waits for a decision. Resume with it, or cancel it, before a new message.")

    async def _prompt_in_place_of(
        self, turn: ShownTurn, submission: Submission, view: ThreadView
    ) -> Sequence[str | Media] | None:
        """The prompt to ask anew, if the submission edits or regenerates this turn."""
        if not submission.prompt or submission.message_id != turn.prompt_id:
            return None
        if submission.run_id and await self.branches.has_mark(view.branch, _mark("run", submission.run_id)):
            return None
        if submission.may_edit and not turn.has_prompt(submission.prompt):
            if await self.branches.has_mark(view.branch, _wording_mark(turn.prompt_id, submission.prompt)):
                raise Rejected(409, _ACTED_ON)
            return submission.prompt
        return _prompt_of(turn) if _regenerates(submission, view, turn) else None

    async def _ask(
        self,
        submission: Submission,
        view: ThreadView,
        prompt: Sequence[str | Media],
        replacing: ShownTurn | None = None,
    ) -> ThreadView:
        branch, request_id = view.branch, submission.message_id
        chat = self.chat(branch, submission.tools)  # a faulty definition is refused before anything is stored
        async with self._within_run_limit(branch):
            if replacing:
                branch = await self._fork(view, replacing)
                chat = self.chat(branch, submission.tools)
            await self._update_note(branch, submission.tools, submission.run_id)
            if self._workers:
                await self._workers.start(prompt, thread=branch.name, owner=branch.owner, request_id=request_id)
                position = None
            else:
                position = await chat.start(prompt, deps=view.deps, request_id=request_id)
        length = branch.info.entries if branch.info else 1  # a new thread's first entry names its owner
        if replacing or position != position_before(length):  # the thread has gained more than this prompt
            view = await self._read_for(submission, branch.owner, view.deps)
            view.current = view.turn_of(request_id)
            if view.current:
                return view
            position = (await chat.load()).turn_position  # the prompt has been withdrawn already
        view.chat = chat
        view.current = ShownTurn(user_message(prompt, request_id), position, branch.forked_from, self.access)
        view.turns.append(view.current)
        return view

    async def _fork(self, view: ThreadView, replacing: ShownTurn) -> Branch:
        """The old branch is stopped first, so that the new one knows of every write that it left in doubt."""
        await view.read_earlier()
        old, kept = view.branch, view.turns.index(replacing)
        new = old.numbered(old.number + 1)
        await self.cancel(old)
        left_behind = [_mark("message", turn.prompt_id) for turn in view.turns[kept + 1 :]]
        if replacing.has_writes or not replacing.ending:  # a late copy of its request would look like another edit
            left_behind.append(_wording_mark(replacing.prompt_id, _prompt_of(replacing)))
        await self.branches.save_note(new, old.tools, [*old.recent_marks, *left_behind])
        try:
            await self.chat(old).fork(kept, thread=new.name)
        except ConfigError:
            raise ThreadBusy("Another request has forked the thread.") from None
        return new.numbered(new.number, await self._store.info(new.name))

    async def _resume(self, submission: Submission, view: ThreadView, **answers: Any) -> ThreadView:
        branch = view.branch
        tools = submission.tools or branch.tools
        view.chat = self.chat(branch, tools)
        async with self._within_run_limit(branch):
            await self._update_note(branch, tools)
            if self._workers:
                await self._workers.resume(branch.name, owner=branch.owner, **answers)
            else:
                await view.chat.start_resume(deps=view.deps, **answers)
        view.turns[-1].end(None)
        return view

    async def _update_note(self, branch: Branch, tools: list[Json], run_id: str = "") -> None:
        new_marks = [_mark("run", run_id)] if run_id else []
        if new_marks or tools != branch.tools:
            await self.branches.save_note(branch, tools, [*branch.recent_marks, *new_marks])

    @asynccontextmanager
    async def _within_run_limit(self, branch: Branch) -> AsyncIterator[None]:
        starting = self._starting.setdefault(branch.owner, [])
        others = set(starting)
        starting.append(branch.name)
        try:
            unfinished = await self._store.unfinished(branch.owner)
            others.update(info.thread for info in unfinished if self._is_under_way(info))
            if len(others - {branch.name}) >= self.limits.runs:
                raise Rejected(429, f"You may have {self.limits.runs} runs at once. Wait for one to end.")
            yield
        finally:
            starting.remove(branch.name)
            if not starting:
                del self._starting[branch.owner]

    def _is_under_way(self, unfinished: ThreadInfo) -> bool:
        """One that nobody holds has died, unless it waits for a worker."""
        return unfinished.status == "running" or self._workers is not None

    def chat(self, branch: Branch, tools: list[Json] | None = None) -> Conversation[Any, Any]:
        agent = self._agent_with(msgspec.json.encode(tools)) if tools else self.agent
        return agent.conversation(branch.name, owner=branch.owner)

    def _add_tools(self, definitions: bytes) -> Agent[Any, Any]:
        return with_browser_tools(self.agent, msgspec.json.decode(definitions))


def _new_answers(submission: Submission, view: ThreadView) -> dict[str, Json]:
    """The arguments of `resume`, for the calls that wait. Answers that were taken before are passed over."""
    if not all(map(view.has_asked, submission.decisions)):
        raise NotAwaited("No such call waits on this thread.")
    if not (turn := view.current):
        return {}
    answers: dict[str, Json] = defaultdict(dict)
    for call in turn.waiting:
        if call.kind == "result" and call.id in submission.results:
            if not turn.is_for_client(call):
                raise NotAwaited(f"The result of {call.name} comes from the server, and not from a client.")
            answers["results"][call.id] = submission.results[call.id]
        elif call.kind == "approval" and (decision := submission.decisions.get(turn.approval_id(call))):
            if decision.approved:
                answers["approve"][call.id] = decision.arguments
            else:
                answers["deny"][call.id] = decision.reason
    return answers


def _require_same_decisions(submission: Submission, view: ThreadView) -> None:
    """Whoever denies a call too late must not be left to believe that it did not run."""
    for turn in view.turns:
        for id, was_approved in turn.decided.items():
            if id in submission.decisions and submission.decisions[id].approved != was_approved:
                raise NotAwaited(f"This call has been {'approved' if was_approved else 'denied'} already.")


def _regenerates(submission: Submission, view: ThreadView, turn: ShownTurn) -> bool:
    """Whether a prompt that the thread has had asks for another answer, and is not merely being sent again."""
    dropped = view.turns[view.turns.index(turn) :]  # by a new answer
    is_last = len(dropped) == 1
    if is_last and turn.has_failed and turn.has_writes:
        return False  # it is tried again from where it failed, so that the model knows what it has done
    is_harmless = all(each.ending and not each.has_writes for each in dropped)
    if not submission.regenerate:
        # In AG-UI, a client that regenerates and one that lost its connection send the same: the prompt, in a new run.
        is_prompt_alone = bool(submission.run_id) and not submission.decisions
        return is_prompt_alone and is_harmless and not any(each.waiting for each in dropped)
    if submission.run_id or submission.answer_id == turn.id:  # a copy of this request will be known for one
        return True
    # The AI SDK's plain `regenerate()` is the same each time, and is also how a client retries after an error.
    if not submission.answer_id:
        return is_last and is_harmless
    return submission.answer_id == turn.prompt_id and is_harmless  # one that names an old answer is a copy


def _prompt_of(turn: ShownTurn) -> list[str | Media]:
    return [part if isinstance(part, Media) else part.text for part in turn.prompt.parts]


def _wording_mark(message_id: str, prompt: Sequence[str | Media]) -> str:
    parts = [sha256(part.data).hexdigest() if isinstance(part, Media) else part for part in prompt]
    return _mark("wording", message_id, *parts)


def _mark(kind: str, *ids: str) -> str:
    return digest([kind, *ids])[:12]
