"""Executing one run: fold, decide, act, append.

Nothing starts before its intent is on disk, and each outcome is on disk before the loop waits again. One task does
all the writing. The model and the tools run in tasks of their own, and only hand back outcomes.
"""

import asyncio
import copy
import hashlib
import random
from collections.abc import Callable, Coroutine
from typing import Any, assert_never

from harness import entries
from harness.agent import Agent
from harness.calling import perform
from harness.decide import AskModel, AwaitOutcome, Decline, Halt, Now, Perform, decide
from harness.journal import Journal
from harness.model import Model, ModelFailure, check_whole
from harness.state import MODEL_CALL, Call, Entry, State
from harness.text import describe
from harness.tools import ToolContext
from substrate import Invalid, TooLarge

MODEL_TIMEOUT_SECONDS = 900
RELEASE_SECONDS = 5

# An entry's fields depend on the state at the moment when it is added.
Outcome = Callable[[State], Entry]


class Execution:
    def __init__(self, journal: Journal, agent: Agent, model: Model, draining: Callable[[], bool]) -> None:
        self._journal, self._model, self._draining = journal, model, draining
        self._tools = {tool.name: tool for tool in agent.tools}
        self._running: dict[str, asyncio.Task[Outcome]] = {}
        self._cancelled = False

    async def run(self) -> None:
        """Execute until the run halts. If cancelled, cut what is running and hand the run back."""
        loop = asyncio.create_task(self._run_to_halt())
        try:
            await asyncio.shield(loop)
        except asyncio.CancelledError:
            self._cancelled = True
            self._cut()
            await asyncio.wait([loop], timeout=RELEASE_SECONDS)
            raise
        finally:
            loop.cancel()
            self._cut()

    async def _run_to_halt(self) -> None:
        try:
            while await self._step():
                pass
        except (Invalid, TooLarge) as refusal:
            await self._journal.reload()
            await self._halt(Halt("not_recordable", str(refusal)))

    async def _step(self) -> bool:
        journal, state = self._journal, self._journal.state
        now = Now(self._running, journal.active_seconds, self._cancelled or self._draining(), random.uniform(0.5, 1))
        match step := decide(state, now):
            case AskModel(delay_seconds):
                await self._declare([MODEL_CALL])
                self._launch(MODEL_CALL, self._ask(delay_seconds))
            case Perform(calls):
                await self._declare([call.id for call in calls])
                for call in calls:
                    self._launch(call.id, self._perform(call))
            case Decline(call, message):
                journal.add(entries.tool_result(state, call, message, is_error=True))
            case AwaitOutcome():
                await journal.commit()
                await self._collect()
            case Halt():
                await self._halt(step)
                return False
            case _:
                assert_never(step)
        return True

    async def _declare(self, names: list[str]) -> None:
        self._journal.intend(names)
        await self._journal.commit()

    async def _halt(self, halt: Halt) -> None:
        journal = self._journal
        journal.add(entries.halted(journal.state, halt.reason, halt.detail, journal.active_seconds))
        await journal.commit()

    def _launch(self, name: str, work: Coroutine[Any, Any, Outcome]) -> None:
        self._running[name] = asyncio.create_task(work)

    def _cut(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _collect(self) -> None:
        """Add the outcomes that are ready, waiting for one until the lease is due for renewal."""
        patience = max(self._journal.lease.seconds_to_renewal(), 0)
        await asyncio.wait(self._running.values(), timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        for name, task in list(self._running.items()):
            if task.done():
                del self._running[name]
                if not task.cancelled():
                    self._journal.add(task.result()(self._journal.state))

    def _seconds_left(self, at_most: float) -> float:
        return min(at_most, self._journal.state.limits.active_seconds - self._journal.active_seconds)

    async def _ask(self, delay_seconds: float) -> Outcome:
        if delay_seconds:
            await asyncio.sleep(delay_seconds)
        try:
            async with asyncio.timeout(self._seconds_left(MODEL_TIMEOUT_SECONDS)):
                message = check_whole(await self._model.respond(self._journal.state.request()))
        except ModelFailure as error:
            failure = error
        except TimeoutError:
            failure = ModelFailure("The model did not answer in time.", retryable=True)
        except Exception as error:
            failure = ModelFailure(describe(error), retryable=False)
        else:
            return lambda state: entries.model_turn(state, message)
        return lambda state: entries.model_failure(state, failure)

    async def _perform(self, call: Call) -> Outcome:
        tool = self._tools[call.name]
        result = await perform(tool, call.input, lambda: self._context(call), self._seconds_left(tool.timeout_seconds))
        if result is None:
            return lambda state: entries.tool_timeout(call)
        return lambda state: entries.tool_result(state, call, result.content, is_error=result.is_error)

    def _context(self, call: Call) -> ToolContext:
        journal, state = self._journal, self._journal.state
        key = "\n".join([state.setup.nonce, journal.entity, str(state.replies), call.id])
        return ToolContext(
            run_id=journal.entity.partition("/")[2],
            context=copy.deepcopy(state.setup.context),
            idempotency_key=hashlib.sha256(key.encode()).hexdigest()[:32],
            store=journal.store,
        )
