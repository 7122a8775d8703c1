"""Getting a run executed in this process: finding its code, taking its lease, and waiting out other holders."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from harness.agents.agent import Agent
from harness.agents.loading import AgentSource, load_agents
from harness.contracts.checker import Inspector
from harness.contracts.library import ContractSource, Library, briefing, terms_of
from harness.contracts.spec import Contract
from harness.control import after_restore
from harness.engine.actor import Actor
from harness.engine.loop import Execution
from harness.errors import AgentMismatch, NoCredentials
from harness.providers.model import Model
from harness.record import entries
from harness.record.setup import Setup
from harness.record.status import ACTIVE, Run, read_run, run_entity
from harness.runlog import evidence, inbox
from harness.runlog.budget import read_budget
from harness.runlog.journal import Journal, Listener, read_setup
from harness.runlog.lease import Lease, lease_length
from substrate import Conflict, ExpectationFailed, Invalid, NotFound, Store

MAX_GENERATIONS = 5
_WATCH_SECONDS = 30
_ELSEWHERE = "it was started on another instance of the store"
_NO_KEY = "There is no usable key for the model. Set ANTHROPIC_API_KEY."


class Executor:
    """The part of `Runs` that executes."""

    def __init__(
        self,
        store: Store,
        agents: AgentSource = None,
        *,
        contracts: ContractSource = None,
        model: Model | None = None,
        lease_seconds: float | None = None,
        on_record: Listener | None = None,
    ) -> None:
        self.store = store
        self._source, self._model, self._on_record = agents, model, on_record
        self._lease_seconds = lease_length(lease_seconds)
        self._library = Library(contracts)
        self._draining = False

    @functools.cached_property
    def agents(self) -> Mapping[str, Agent]:
        """Loaded at first use, so that reading runs needs none."""
        return load_agents(self._source)

    @property
    def contracts(self) -> Sequence[Contract]:
        """Those named by `contracts`, loaded at first use."""
        return self._library.named

    async def connect_model(self) -> Model:
        """Make sure that runs can be executed here. Raises `NoCredentials`."""
        if self._model is None:
            self._model = await asyncio.to_thread(_claude)
        return self._model

    async def get(self, id: str) -> Run:
        return await read_run(self.store, id)

    async def pick_up(self, run: Run) -> Run | None:
        """Execute a run that has something to do and no live holder. None if not, or if another process was first."""
        if not run.local or (self._draining and not run.fields.get("stop")):
            return None  # it would only be handed back
        if await self._is_suspect(run) or await self._is_due(run):
            return await self._take(run, force=False)
        return None

    def drain(self) -> None:
        """Have each run that executes here finish its current step, then go back to the queue."""
        self._draining = True

    async def _is_suspect(self, run: Run) -> bool:
        return await after_restore.is_suspect(self.store, run, await self.store.info())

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
                if not run.local:
                    raise AgentMismatch(f"The run {id} cannot continue here: {_ELSEWHERE}.")
                if self._draining and not run.fields["stop"]:
                    return run
                if halted := await self.pick_up(run):
                    return halted
                if run.available_at:
                    seconds = min(seconds, max((run.available_at - datetime.now(UTC)).total_seconds(), 0))
            await self.store.events(after=position, entity=run.entity, limit=1, wait=seconds)

    async def _setup(
        self, agent: str, request: str, context: Mapping[str, Any], budget: str | None, contract: Contract | None = None
    ) -> Setup:
        if agent not in self.agents:
            raise Invalid(f"There is no agent named {agent!r:.80}. The agents are: {', '.join(self.agents)}.")
        if budget is not None:
            await read_budget(self.store, budget)
        chosen = self.agents[agent]
        if contract:
            chosen = dataclasses.replace(chosen, limits=contract.tighten(chosen.limits))
        setup = await asyncio.to_thread(Setup.of, chosen, request, context, budget)
        if not contract:
            return setup
        system = "\n\n".join(filter(None, [setup.parameters.get("system"), briefing(contract)]))
        parameters = {**setup.parameters, "system": system}
        return setup.model_copy(update={"contract": terms_of(contract), "parameters": parameters})

    async def _setup_under(self, contract: Contract) -> Setup:
        if not isinstance(contract, Contract):
            raise Invalid(f"{contract!r:.80} is not a contract. Read a file with Contract.load(path).")
        try:
            return await self._setup(contract.agent, contract.request, contract.context, contract.budget, contract)
        except Invalid as error:
            raise Invalid(f"The contract {contract.name} cannot start. {error}") from None

    async def _check_unused(self, id: str, setup: Setup) -> None:
        with contextlib.suppress(NotFound):
            if not setup.same_job(await read_setup(self.store, run_entity(id))):
                other = "contract" if setup.contract else "agent, request or context"
                raise Conflict(f"The run {id} exists with another {other}. Use a new id.") from None

    async def _start(self, id: str, setup: Setup, *, queue: bool) -> Run:
        entity = run_entity(id)
        if not queue:
            await self._model_for(setup)
        entry, lease = entries.started(setup, (await self.store.info()).origin), Lease(self._lease_seconds)
        fields = entry.fields if queue else {**entry.fields, **lease.taken()}
        try:
            await self.store.observe(entity, fields, kind=entry.kind, body=entry.body, expect={"version": 0})
        except ExpectationFailed:
            await self._check_unused(id, setup)
            return await (self.get(id) if queue else self._attend(id, execute=True))
        if setup.contract and self._on_record and not queue:
            self._on_record(dataclasses.replace(entry, run=id))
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
        await self._check_fit(run, setup, acting=not queue)
        return run

    async def _take(self, run: Run, *, force: bool) -> Run | None:
        info = await self.store.info()
        # A failed run may be resumed in the middle of a turn, and the lost store may have done just that.
        earlier = run.local and run.fields.get("origin") in info.earlier_origins
        if (earlier and run.fields["settled"] != run.fields["turns"]) or await after_restore.is_suspect(
            self.store, run, info
        ):
            if not await after_restore.hold(self.store, run, info.origin):
                return None
            if not (run := await self.get(run.id)).fields["stop"]:
                return run
        setup, acting = await read_setup(self.store, run.entity), not run.fields.get("stop")
        await self._check_fit(run, setup, acting=acting)
        lease = Lease(self._lease_seconds)
        if not await lease.acquire(self.store, run, info.origin, force=force):
            return None
        return await self._execute(run.id, lease, setup, acting=acting)

    async def _check_fit(self, run: Run, setup: Setup, *, acting: bool) -> None:
        if misfit := await self._misfit(run, setup, acting=acting):
            raise AgentMismatch(f"The run {run.id} cannot continue here: {misfit}.")
        if acting:
            await self._model_for(setup)

    async def _misfit(self, run: Run, setup: Setup, *, acting: bool) -> str | None:
        info = await self.store.info()
        if not run.local or run.fields.get("origin") not in (info.origin, *info.earlier_origins):
            return _ELSEWHERE
        if not acting:
            return None
        return setup.misfit(self.agents) or (self._library.misfit(run.id, setup.contract) if setup.contract else None)

    async def _model_for(self, setup: Setup) -> Model | None:
        """Under a contract, a missing key is no refusal: it is bad health, and is recorded as that."""
        try:
            return await self.connect_model()
        except NoCredentials:
            if setup.contract:
                return None
            raise

    def _inspector(self, id: str, setup: Setup) -> Inspector | None:
        contract = self._library.find(id, setup.contract) if setup.contract else None
        return Inspector(contract, self.store, id, None if self._model else _NO_KEY) if contract else None

    async def _execute(self, id: str, lease: Lease, setup: Setup, *, acting: bool) -> Run:
        journal, actor = await Journal.open(self.store, run_entity(id), lease, setup, self._on_record), None
        if acting:
            start_child = functools.partial(self._start_child, id, setup)
            actor = Actor(journal, self.agents[setup.agent], self._model, start_child, self._inspector(id, setup))
        await Execution(journal, actor, lambda: self._draining).run()
        return await self.get(id)


def _claude() -> Model:
    from harness.providers.claude import Claude

    return Claude()
