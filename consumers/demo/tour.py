"""The steps of the demo. Each command shown is run, and each `ok` is checked against the store, model or files."""

import re
import secrets
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from consumers.demo import agent, script
from consumers.demo.stage import Command, DemoFailed, Stage
from harness import Run, Runs
from harness.testing import ScriptedModel
from substrate import Store, connect

RUN, FORK = "december", "discount"
_FIRST, _SECOND = "substrate.db", "second.db"
_KILLED_AT = 3


@asynccontextmanager
async def toured(folder: Path, say: Callable[[str], None]) -> AsyncIterator[str | None]:
    """Give the tour in an empty folder, then yield the inspector's link while the servers and the worker still run."""
    async with AsyncExitStack() as stack:
        tour = _Tour(folder, say, stack)
        await tour.serve()
        await tour.kill()
        await tour.take_over()
        await tour.approve()
        await tour.fork()
        await tour.sync()
        await tour.verify()
        yield tour.sign_in_link()


class _Tour:
    def __init__(self, folder: Path, say: Callable[[str], None], stack: AsyncExitStack) -> None:
        self._folder, self._say, self._stack = folder, say, stack
        self._model = stack.enter_context(ScriptedModel(script.answer).serve())
        self._stage = stack.enter_context(closing(Stage(folder)))
        self._stage.environment |= self._model.env

    async def serve(self) -> None:
        self._say(f"The model is a script at {self._model.url}: no key is used, and nothing leaves this machine.")
        self._say("Everything else is real. Each $ line runs as a process, and each ok is checked.")
        self._say("\n1. Serve a store.")
        self._server = self._start("serve", "--port", "0")
        self._url = await self._address(self._server)
        self._store = await self._open(_FIRST)
        self._runs = Runs(self._store)
        settings = {"SUBSTRATE_STORE": self._url, "SUBSTRATE_AGENTS": agent.__name__}
        self._stage.environment |= settings
        self._say("   $ export " + " ".join(f"{name}={value}" for name, value in settings.items()))

    async def kill(self) -> None:
        self._say(f"\n2. Start an agent, and kill it while it waits for the model's turn {_KILLED_AT}.")
        self._model.hold(_KILLED_AT)
        first = self._start("run", "start", "billing", script.REQUEST, "--id", RUN, SUBSTRATE_LEASE_SECONDS="3")
        async for _ in self._stage.looks(f"the agent to reach turn {_KILLED_AT}"):
            if _KILLED_AT in self._asked():
                break
        self._say(f"   $ kill -9 {first.process.pid}")
        self._stage.kill(first)
        self._model.release(_KILLED_AT)
        run = await self._runs.get(RUN)
        self._check(
            "The run is left running, with 2 turns recorded.", (run.status, run.fields["turns"]), ("running", 2)
        )
        self._check("It had already booked the hours.", self._effects(agent.LEDGER), ["Booked 12 hours."])

    async def take_over(self) -> None:
        self._say("\n3. Start a worker. It takes over once the dead process's 3-second lease has expired.")
        self._start("worker")
        run = await self._reaches(RUN, "waiting")
        self._check("The model was asked again only for the turn that it never answered.", self._asked(), [1, 2, 3, 3])
        found = run.reason, self._effects(agent.OUTBOX)
        self._check("The run now waits for approval, and no invoice has gone out.", found, ("approval", []))

    async def approve(self) -> None:
        self._say("\n4. Approve the invoice. The worker wakes, and finishes the run.")
        await self._run("run", "approve", RUN)
        run = await self._reaches(RUN, "succeeded")
        self._check("The run succeeded, with each of its 4 turns recorded once.", await self._turns(run.entity), 4)
        self._check_effects("The hours were booked once, and one invoice for $1200 went out.")

    async def fork(self) -> None:
        self._say("\n5. Go back to turn 2, and try something else.")
        before, asked = await self._runs.get(RUN), len(self._asked())
        await self._run("run", "fork", RUN, "--turn", "2", "--id", FORK, "--message", script.DISCOUNT, "--queue")
        fork = await self._reaches(FORK, "waiting")
        self._check("The fork inherited 2 turns: the model was asked only for turn 3.", self._asked()[asked:], [3])
        self._check("Its invoice needs an approval of its own.", fork.reason, "approval")
        self._check("The first run is unchanged.", (await self._runs.get(RUN)).fields, before.fields)
        self._check_effects("Nothing was booked or sent again.")

    async def sync(self) -> None:
        self._say("\n6. Sync to a second instance. Its token is passed in SUBSTRATE_PEER_TOKEN.")
        token = secrets.token_hex(32)
        url = await self._address(self._start("serve", "--store", _SECOND, "--port", "0", SUBSTRATE_TOKEN=token))
        await self._run("sync", "--peer", url, "--once", SUBSTRATE_PEER_TOKEN=token)
        second = await self._open(_SECOND)
        for entity in (f"run/{RUN}", f"run/{FORK}"):
            there, here = [
                ((await store.get(entity)).fields, [each.id for each in (await store.history(entity)).items])
                for store in (second, self._store)
            ]
            self._check(f"{entity} has the same fields and history on both.", there, here)

    async def verify(self) -> None:
        self._say("\n7. Check each log's hash chain, and every snapshot.")
        for words in ([], ["--store", _SECOND]):
            command = await self._run("verify", *words)  # it exits with 1 on damage
            self._say(f"   ok  {command.output().splitlines()[0]}")

    def sign_in_link(self) -> str | None:
        link = re.search(rf"{re.escape(self._url)}/?#\S+", self._server.output())
        return link[0] if link else None

    def _start(self, *words: str, **environment: str) -> Command:
        command = self._stage.start(*words, **environment)
        self._say(f"   $ {command.line} &")
        return command

    async def _run(self, *words: str, **environment: str) -> Command:
        self._say(f"   $ substrate {shlex.join(words)}")
        return await self._stage.run(*words, **environment)

    def _check(self, claim: str, found: object, expected: object) -> None:
        if found != expected:
            raise DemoFailed(f"This did not hold: {claim} Expected {expected!r}, but found {found!r}.")
        self._say(f"   ok  {claim}")

    def _check_effects(self, claim: str) -> None:
        found = self._effects(agent.LEDGER) + self._effects(agent.OUTBOX)
        self._check(claim, found, ["Booked 12 hours.", "Invoiced $1200."])

    def _effects(self, name: str) -> list[str]:
        path = self._folder / name
        return path.read_text(encoding="utf-8").splitlines() if path.exists() else []

    def _asked(self) -> list[int]:
        return [request.turn for request in self._model.requests]

    async def _turns(self, entity: str) -> int:
        return sum(each.kind == "model_turn" for each in (await self._store.history(entity)).items)

    async def _open(self, name: str) -> Store:
        return await self._stack.enter_async_context(connect(str(self._folder / name)))

    async def _address(self, server: Command) -> str:
        async for _ in self._stage.looks("the server to start"):
            if found := re.search(r"^Serving .* at (http://127\.0\.0\.1:\d+)\D", server.output(), re.MULTILINE):
                break
        assert found
        return found[1]

    async def _reaches(self, id: str, status: str) -> Run:
        async for _ in self._stage.looks(f"the run {id} to be {status}"):
            run = await self._runs.get(id)
            if run.status == status:
                break
            if run.finished or run.status == "needs_review":
                raise DemoFailed(f"The run {id} is {run.status} ({run.reason}): {run.fields.get('detail')}")
        return run
