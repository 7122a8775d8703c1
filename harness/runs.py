"""Everything that can be done with runs. Every check that can refuse comes before the first write."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import functools
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from harness import branching, entries, evidence, inbox, orders
from harness.acting import Actor
from harness.agent import Agent
from harness.branching import PastEffect
from harness.budget import read_budget
from harness.checkpoints import Checkpoint
from harness.errors import AgentMismatch
from harness.journal import Journal, Listener, read_setup
from harness.lease import Lease, lease_length
from harness.loading import AgentSource, load_agents
from harness.loop import Execution
from harness.model import Model
from harness.setup import Setup
from harness.status import ACTIVE, RESUMABLE_REASONS, Run, read_run, run_entity
from substrate import Conflict, ExpectationFailed, Forbidden, Invalid, Page, Store

MAX_GENERATIONS = 5
_TAKEOVER_ATTEMPTS = 5
_WATCH_SECONDS = 30


class Runs:
    """The runs in a store.

    `agents` is a list, or the file or module that defines them (default `SUBSTRATE_AGENTS`). `model` stands in for
    the anthropic SDK. `on_record` is called with each entry (`.kind`, `.fields`, `.body`) once it is on disk.
    """

    def __init__(
        self,
        store: Store,
        agents: AgentSource = None,
        *,
        model: Model | None = None,
        lease_seconds: float | None = None,
        on_record: Listener | None = None,
    ) -> None:
        self.store = store
        self._source, self._model, self._on_record = agents, model, on_record
        self._lease_seconds = lease_length(lease_seconds)
        self._draining = False

    @functools.cached_property
    def agents(self) -> Mapping[str, Agent]:
        """Loaded at first use, so that reading runs needs none."""
        return load_agents(self._source)

    async def connect_model(self) -> Model:
        """Make sure that runs can be executed here. Raises `NoCredentials`."""
        if self._model is None:
            self._model = await asyncio.to_thread(_claude)
        return self._model

    # Executing

    async def start(
        self,
        agent: str,
        request: str,
        *,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        budget: str | None = None,
        queue: bool = False,
    ) -> Run:
        """Execute a new run until it halts, or only queue it. The same id and request twice is one run."""
        setup = await self._setup(agent, request, {} if context is None else context, budget)
        return await self._start(new_id(agent) if id is None else id, setup, queue=queue)

    async def resume(self, id: str) -> Run:
        """Continue a run here, taking its lease over. One with nothing to execute is returned as it is."""
        for _ in range(_TAKEOVER_ATTEMPTS):
            run = await self.get(id)
            if run.status not in ACTIVE and run.reason not in RESUMABLE_REASONS and not await self._is_due(run):
                return run
            if halted := await self._take(run, force=True):
                return halted
        raise Conflict(f"The run {id} keeps changing hands. Try again.")

    async def pick_up(self, run: Run) -> Run | None:
        """Execute a run that has something to do and no live holder. None if not, or if another process was first."""
        return await self._take(run, force=False) if await self._is_due(run) else None

    async def fork(
        self, id: str, *, turn: int, new_id: str | None = None, message: str | None = None, queue: bool = False
    ) -> Run:
        """A new run from just after a turn and its tool results. See `effects_after` for what that does not undo."""
        run = await self._branchable(id, queue)
        new_id = f"{id[:180]}.{secrets.token_hex(4)}" if new_id is None else new_id
        await branching.fork(self.store, run, turn, run_entity(new_id), message)
        return await (self.get(new_id) if queue else self._attend(new_id, execute=True))

    async def rewind(self, id: str, *, turn: int, message: str | None = None, queue: bool = False) -> Run:
        """Take the run itself back to just after a turn. Its history and its bill stay."""
        await branching.rewind(self.store, await self._branchable(id, queue), turn, message)
        return await (self.get(id) if queue else self._attend(id, execute=True))

    def drain(self) -> None:
        """Have each run that executes here finish its current step, then go back to the queue."""
        self._draining = True

    # Deciding: these execute no step, and need neither the agents nor a key

    async def send(self, id: str, text: str, *, idempotency_key: str | None = None) -> None:
        """Queue a user message. It reopens a finished run."""
        with contextlib.suppress(Forbidden):  # a sender may have no right to read the run
            await self.get(id)
        await self.store.write(inbox.message_write(id, text, idempotency_key))

    async def approve(self, id: str, step: str | None = None, *, note: str | None = None) -> Checkpoint:
        """Let a waiting call run. `step` is a step or a call id; name it unless only one can be meant."""
        return await evidence.record_decision(self.store, id, step, "approved", note)

    async def reject(self, id: str, step: str | None = None, *, reason: str | None = None) -> Checkpoint:
        """Refuse a waiting call. The model is told the reason."""
        return await evidence.record_decision(self.store, id, step, "rejected", reason)

    async def resolve(self, id: str, *, result: str | None = None, retry: bool = False, call: str | None = None) -> Run:
        """Record what became of a call in doubt: its result, or that it may run again. The run is then queued."""
        await orders.resolve(self.store, id, result, retry, call)
        return await self.get(id)

    async def stop(self, id: str, *, reason: str | None = None) -> Run:
        """Nothing starts once this is recorded. It returns when any effect under way has finished."""
        await orders.request_stop(self.store, id, reason)
        return await self._attend(id, execute=True, done=lambda run: not run.fields["stop"])

    async def raise_limits(
        self,
        id: str,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        output_tokens: int | None = None,
        active_seconds: float | None = None,
        dollars: float | None = None,
    ) -> Run:
        """Record higher limits. A run that failed on one of them is queued again."""
        given = {"turns": turns, "tokens": tokens, "output_tokens": output_tokens}
        raised = {**given, "active_seconds": active_seconds, "dollars": dollars}
        await orders.raise_limits(self.store, id, {name: value for name, value in raised.items() if value is not None})
        return await self.get(id)

    # Reading

    async def get(self, id: str) -> Run:
        return await read_run(self.store, id)

    async def list(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        parent: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Page[Run]:
        """Runs, the most recently changed first."""
        given = {"status": status, "agent": agent, "parent": parent}
        where = {name: value for name, value in given.items() if value is not None}
        page = await self.store.list("run", where=where or None, order="-$updated", after=after, limit=limit)
        return Page(items=[Run.of(snapshot) for snapshot in page.items], next=page.next)

    async def wait(self, id: str) -> Run:
        """The run, once it has nothing left to execute: it has finished, or needs a person or evidence."""
        return await self._attend(id, execute=False)

    async def checkpoints(
        self, id: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> Page[Checkpoint]:
        """The open checkpoints of one run, or of all."""
        return await evidence.open_checkpoints(self.store, id, after, limit)

    async def effects_after(self, id: str, turn: int) -> builtins.list[PastEffect]:
        """The calls after a turn that were not mere reads. A fork or rewind to it does not undo them."""
        return await branching.effects_after(self.store, await self.get(id), turn)

    async def misfit(self, id: str) -> str | None:
        """Why the agents loaded here cannot continue the run, if they cannot."""
        run = await self.get(id)
        return await self._elsewhere(run) or (await read_setup(self.store, run.entity)).misfit(self.agents)

    async def _is_due(self, run: Run) -> bool:
        if run.available_at is not None and run.available_at <= datetime.now(UTC):
            return True
        if run.status == "waiting":
            return await evidence.has_answer(self.store, run)
        reopens = run.finished and run.reason != "not_recordable"
        return reopens and bool(await inbox.unread(self.store, run.id, run.fields.get("messages_read", 0)))

    async def _attend(self, id: str, *, execute: bool, done: Callable[[Run], bool] = lambda run: False) -> Run:
        while True:
            position = (await self.store.info()).position
            run = await self.get(id)
            if done(run) or (run.status not in ACTIVE and not await self._is_due(run)):
                return run
            seconds: float = _WATCH_SECONDS
            if execute:
                if self._draining and not run.fields["stop"]:
                    return run
                if halted := await self.pick_up(run):
                    return halted
                if run.available_at:
                    seconds = min(seconds, max((run.available_at - datetime.now(UTC)).total_seconds(), 0))
            await self.store.events(after=position, entity=run.entity, limit=1, wait=seconds)

    async def _setup(self, agent: str, request: str, context: Mapping[str, Any], budget: str | None) -> Setup:
        if agent not in self.agents:
            raise Invalid(f"There is no agent named {agent!r:.80}. The agents are: {', '.join(self.agents)}.")
        if budget is not None:
            await read_budget(self.store, budget)
        return await asyncio.to_thread(Setup.of, self.agents[agent], request, context, budget)

    async def _start(self, id: str, setup: Setup, *, queue: bool) -> Run:
        entity = run_entity(id)
        if not queue:
            await self.connect_model()
        entry, lease = entries.started(setup, (await self.store.info()).origin), Lease(self._lease_seconds)
        fields = entry.fields if queue else {**entry.fields, **lease.taken()}
        try:
            await self.store.observe(entity, fields, kind=entry.kind, body=entry.body, expect={"version": 0})
        except ExpectationFailed:
            if not setup.same_job(await read_setup(self.store, entity)):
                raise Conflict(f"The run {id} exists with another agent, request or context. Use a new id.") from None
            return await (self.get(id) if queue else self._attend(id, execute=True))
        return await (self.get(id) if queue else self._execute(id, lease, setup, acting=True))

    async def _start_child(
        self, parent: str, of: Setup, id: str, agent: str, request: str, context: Mapping[str, Any]
    ) -> None:
        if of.generation >= MAX_GENERATIONS:
            raise Invalid(f"Runs may be nested {MAX_GENERATIONS} deep, and this one already is. Do the work in it.")
        setup = await self._setup(agent, request, {**of.context, **context}, of.budget)
        await self._start(id, setup.model_copy(update={"parent": parent, "generation": of.generation + 1}), queue=True)

    async def _branchable(self, id: str, queue: bool) -> Run:
        run = await self.get(id)
        setup = await read_setup(self.store, run.entity)
        if misfit := await self._elsewhere(run) or (None if queue else setup.misfit(self.agents)):
            raise _mismatch(id, misfit)
        if not queue:
            await self.connect_model()
        return run

    async def _take(self, run: Run, *, force: bool) -> Run | None:
        setup, acting = await read_setup(self.store, run.entity), not run.fields.get("stop")
        if misfit := await self._elsewhere(run) or (setup.misfit(self.agents) if acting else None):
            raise _mismatch(run.id, misfit)
        if acting:
            await self.connect_model()
        lease = Lease(self._lease_seconds)
        if not await lease.acquire(self.store, run, force=force):
            return None
        return await self._execute(run.id, lease, setup, acting=acting)

    async def _elsewhere(self, run: Run) -> str | None:
        here = run.fields.get("origin") == (await self.store.info()).origin
        return None if here else "it was started on another instance of the store"

    async def _execute(self, id: str, lease: Lease, setup: Setup, *, acting: bool) -> Run:
        journal, actor = await Journal.open(self.store, run_entity(id), lease, setup, self._on_record), None
        if acting:
            start_child = functools.partial(self._start_child, id, setup)
            actor = Actor(journal, self.agents[setup.agent], await self.connect_model(), start_child)
        await Execution(journal, actor, lambda: self._draining).run()
        return await self.get(id)


def new_id(agent: str) -> str:
    return f"{''.join(filter(str.isalnum, agent))[:40] or 'run'}-{secrets.token_hex(5)}"


def _mismatch(id: str, misfit: str) -> AgentMismatch:
    return AgentMismatch(f"The run {id} cannot continue here: {misfit}.")


def _claude() -> Model:
    from harness.claude import Claude

    return Claude()
