"""Starting, resuming and reading runs. Every check that can refuse comes before the first write."""

import asyncio
import contextlib
import functools
import os
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from harness import entries
from harness.agent import Agent
from harness.errors import AgentMismatch
from harness.journal import Journal, Lease, Listener, read_setup
from harness.loading import AgentSource, load_agents
from harness.loop import Execution
from harness.model import Model
from harness.setup import Setup
from harness.status import ACTIVE, RESUMABLE_REASONS, Run
from harness.tools import check_seconds
from substrate import Conflict, ExpectationFailed, Gone, Invalid, NotFound, Page, Store

DEFAULT_LEASE_SECONDS = 30
_MAX_LEASE_SECONDS = 86_400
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
        self._lease_seconds = _lease_seconds(lease_seconds)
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

    async def start(
        self,
        agent: str,
        request: str,
        *,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        queue: bool = False,
    ) -> Run:
        """Execute a new run until it halts, or only queue it. The same id and request twice is one run."""
        setup = self._setup(agent, request, {} if context is None else context)
        id = new_id(agent) if id is None else id
        if not queue:
            await self.connect_model()
        entry, lease = entries.started(setup, (await self.store.info()).origin), Lease(self._lease_seconds)
        fields = entry.fields if queue else {**entry.fields, **lease.taken()}
        try:
            await self.store.observe(_entity(id), fields, kind=entry.kind, body=entry.body, expect={"version": 0})
        except ExpectationFailed:
            if not setup.same_job(await read_setup(self.store, _entity(id))):
                raise Conflict(f"The run {id} exists with another agent, request or context. Use a new id.") from None
            return await (self.get(id) if queue else self._attend(id, execute=True))
        return await (self.get(id) if queue else self._execute(id, lease, setup))

    async def resume(self, id: str) -> Run:
        """Continue a run here, taking its lease over. One with nothing to execute is returned as it is."""
        for _ in range(_TAKEOVER_ATTEMPTS):
            run = await self.get(id)
            if run.status not in ACTIVE and run.reason not in RESUMABLE_REASONS:
                return run
            if halted := await self._take(run, force=True):
                return halted
        raise Conflict(f"The run {id} keeps changing hands. Try again.")

    async def pick_up(self, run: Run) -> Run | None:
        """Execute a run that is queued or whose lease has expired. None if it is not, or another process was first."""
        if run.available_at is None or run.available_at > datetime.now(UTC):
            return None
        return await self._take(run, force=False)

    def drain(self) -> None:
        """Have each run that executes here finish its current step, then go back to the queue."""
        self._draining = True

    async def get(self, id: str) -> Run:
        try:
            return Run.of(await self.store.get(_entity(id)))
        except Gone:
            raise
        except NotFound:
            raise NotFound(f"There is no run {id}. `substrate run list` shows the runs in this store.") from None

    async def list(
        self, *, status: str | None = None, agent: str | None = None, after: str | None = None, limit: int = 100
    ) -> Page[Run]:
        """Runs, the most recently changed first."""
        where = {name: value for name, value in (("status", status), ("agent", agent)) if value is not None}
        page = await self.store.list("run", where=where or None, order="-$updated", after=after, limit=limit)
        return Page(items=[Run.of(snapshot) for snapshot in page.items], next=page.next)

    async def wait(self, id: str) -> Run:
        """The run, once it is neither queued nor running."""
        return await self._attend(id, execute=False)

    async def _attend(self, id: str, *, execute: bool) -> Run:
        while True:
            position = (await self.store.info()).position
            run = await self.get(id)
            if run.available_at is None or (execute and self._draining):
                return run
            seconds: float = _WATCH_SECONDS
            if execute:
                if halted := await self.pick_up(run):
                    return halted
                seconds = min(seconds, max((run.available_at - datetime.now(UTC)).total_seconds(), 0))
            await self.store.events(after=position, entity=run.entity, limit=1, wait=seconds)

    def _setup(self, agent: str, request: str, context: Mapping[str, Any]) -> Setup:
        if agent not in self.agents:
            raise Invalid(f"There is no agent named {agent!r:.80}. The agents are: {', '.join(self.agents)}.")
        if not isinstance(request, str) or not request.strip():
            raise Invalid("The request is empty. Say, as text, what the agent should do.")
        if not isinstance(context, Mapping) or not all(isinstance(key, str) for key in context):
            raise Invalid('The context must be a JSON object, such as {"customer": "acme"}.')
        return Setup.of(self.agents[agent], request, context)

    async def _take(self, run: Run, *, force: bool) -> Run | None:
        setup = await read_setup(self.store, run.entity)
        if misfit := await self._misfit(run, setup):
            raise AgentMismatch(f"The run {run.id} cannot continue here: {misfit}.")
        await self.connect_model()
        lease = Lease(self._lease_seconds)
        if not await lease.acquire(self.store, run, force=force):
            return None
        return await self._execute(run.id, lease, setup)

    async def _misfit(self, run: Run, setup: Setup) -> str | None:
        if run.fields.get("origin") != (await self.store.info()).origin:
            return "it was started on another instance of the store"
        if setup.agent not in self.agents:
            return f"the agent {setup.agent} is not among those loaded"
        return setup.misfit(self.agents[setup.agent])

    async def _execute(self, id: str, lease: Lease, setup: Setup) -> Run:
        journal = await Journal.open(self.store, _entity(id), lease, setup, self._on_record)
        await Execution(journal, self.agents[setup.agent], await self.connect_model(), lambda: self._draining).run()
        return await self.get(id)


def new_id(agent: str) -> str:
    return f"{''.join(filter(str.isalnum, agent))[:40] or 'run'}-{secrets.token_hex(5)}"


def _entity(id: str) -> str:
    return f"run/{id}"


def _claude() -> Model:
    from harness.claude import Claude

    return Claude()


def _lease_seconds(given: float | None) -> float:
    seconds: Any = (os.environ.get("SUBSTRATE_LEASE_SECONDS") or DEFAULT_LEASE_SECONDS) if given is None else given
    with contextlib.suppress(ValueError):
        seconds = float(seconds)
    check_seconds("SUBSTRATE_LEASE_SECONDS" if given is None else "lease_seconds", seconds)
    return float(min(seconds, _MAX_LEASE_SECONDS))
