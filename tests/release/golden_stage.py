"""Plays a scenario through public names alone, and keeps all that was stored, asked of the model and reported."""

import asyncio
import contextlib
import io
import itertools
import json
import time
from importlib.metadata import entry_points
from unittest import mock

from harness import ModelFailure, Run, Runs, reports
from substrate import connect
from tests.release import golden_agents
from tests.release.golden_text import Placeholders, without_repeated_tools

LEASE_SECONDS = 450  # no renewal comes due unless a scenario moves the clock
USAGE = {"output_tokens": 20, "input_tokens": 100}


class Killed(BaseException):
    """Stands for the end of the process, just before a commit."""


def turn(*blocks, **members):
    """A model's reply. Text stands for a text block."""
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    stop_reason = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    return {"role": "assistant", "stop_reason": stop_reason, "content": content, "usage": USAGE, **members}


class Stage:
    """A store, a model and a `Runs`. Scenarios are plain functions, since commands need the main thread."""

    def __init__(self, folder):
        self.folder = folder
        self.contracts = golden_agents.contracts(folder)
        self._replies = []
        self._call_numbers = itertools.count(1)
        self._hooks = []
        self._nonce = None
        self._skipped_seconds = 0
        self._commits = []  # each is a list of (write, receipt)
        self._requests = []  # each is (the id of the latest observation, request)
        self._heard = []
        self._seen = []
        self._origins = []

    def __enter__(self):
        self._exits = contextlib.ExitStack()
        self.do = self._exits.enter_context(asyncio.Runner()).run
        self.use("store.db")
        write_all = type(self.store).write_all
        monotonic = time.monotonic

        async def watched(store, writes):
            return await self._commit(lambda given: write_all(store, given), writes)

        self._exits.enter_context(mock.patch.object(type(self.store), "write_all", watched))
        self._exits.enter_context(mock.patch("time.monotonic", lambda: monotonic() + self._skipped_seconds))
        return self

    def __exit__(self, *exception):
        self._exits.close()

    # What a scenario does

    def open(self, name, writer="ada"):
        store = self.do(connect(str(self.folder / name), writer=writer).__aenter__())
        self._exits.callback(lambda: self.do(store.__aexit__(None, None, None)))
        self._origins.append(self.do(store.info()).origin)
        return store

    def use(self, name):
        """Go on in this store."""
        self.address = str(self.folder / name)
        self.store = self.open(name)
        self.new_process()

    def new_process(self):
        options = {"model": self, "lease_seconds": LEASE_SECONDS, "on_record": self._hear}
        self.runs = Runs(self.store, golden_agents.AGENTS, contracts=list(self.contracts.values()), **options)

    def script(self, *replies):
        """The next replies: a `turn`, a lone block, an error to raise, or an async function that gives one of those."""
        self._replies += replies

    def __call__(self, method, *arguments, **options):
        """Call a method of `Runs`. Keep how it left the run, and what a person who is needed would be shown."""
        result = self.do(getattr(self.runs, method)(*arguments, **options))
        if isinstance(result, Run):
            self.keep(method, [result.id, result.status, result.reason, result.version])
            if result.status == "needs_review" or result.reason == "approval":
                self.keep("review_item", self.do(reports.review_item(self.store, result.id)))
        return result

    def killed(self, kind, method, *arguments, **options):
        """Call a method of `Runs`, and end it just before it commits an observation of this kind."""

        async def die():
            raise Killed

        self.before(kind, die)
        try:
            self(method, *arguments, **options)
        except Killed:
            self.new_process()
        else:
            raise AssertionError(f"{method} wrote no {kind}.")

    def before(self, kind, action):
        """Await `action()` once, just before the next commit that holds this kind."""
        self._hooks.append((kind, action))

    def queue_with_fixed_nonce(self, agent, request, **options):
        """Keys and children's ids are derived from the nonce, so the golden file can then hold them as they are."""
        self._nonce = "a fixed nonce"
        self("start", agent, request, queue=True, **options)
        self._nonce = None

    def observe(self, entity, fields, **options):
        self.do(self.store.observe(entity, fields, **options))

    def skip(self, seconds):
        """Move the clock that timers, renewals and active time go by."""
        self._skipped_seconds += seconds

    async def written(self, id, kind):
        """Return once the run has an observation of this kind."""
        async with contextlib.aclosing(self.store.follow(after=0, entity=f"run/{id}")) as events:
            async for _ in events:
                if any(each.kind == kind for each in (await self.store.history(f"run/{id}")).items):
                    return

    def command(self, *words):
        """Run `substrate` in this process, with this stage as the model. Returns the exit status and the lines."""
        [program] = entry_points(group="console_scripts", name="substrate")
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
        construct = Runs.__init__

        def with_model(runs, *arguments, **options):
            construct(runs, *arguments, **{**options, "model": self, "lease_seconds": LEASE_SECONDS})

        environment = {"SUBSTRATE_STORE": self.address, "SUBSTRATE_AGENTS": golden_agents.__name__}
        with (
            mock.patch.object(Runs, "__init__", with_model),
            mock.patch.dict("os.environ", environment),
            mock.patch.multiple("sys", argv=["substrate", *words], stdout=out, stderr=err),
        ):
            try:
                program.load()()
            except SystemExit as ending:
                status = ending.code
        return status, *(each.buffer.getvalue().decode().splitlines() for each in (out, err))

    def back_up(self):
        assert self.command("backup", str(self.folder / "backup"))[0] == 0

    def restore(self):
        """Go on in a new store, made from the backup."""
        status, _, said = self.command("restore", str(self.folder / "backup"), "--store", str(self.folder / "new.db"))
        assert status == 0, said
        self.keep("restore", [status, said[-1]])
        self.use("new.db")

    def run_command(self, *words):
        """Run `substrate run ...`, and keep what it printed."""
        status, out, err = self.command("run", *words)
        self.keep("command", {"words": words, "status": status})
        for name, lines in (("stdout", out), ("stderr", err)):
            for line in lines:
                self.keep(name, line)

    def keep(self, name, value):
        self._seen.append({name: value})

    # What the harness calls

    async def respond(self, request):
        latest = max((receipt for commit in self._commits for _, receipt in commit), key=lambda each: each.position)
        self._requests.append((latest.id, _copy(request)))
        reply = self._replies.pop(0)
        if callable(reply):
            reply = await reply()
        if isinstance(reply, Exception):
            raise reply
        message = _copy(reply if isinstance(reply, dict) and "stop_reason" in reply else turn(reply))
        for block in message["content"]:
            if block["type"] == "tool_use":
                block.setdefault("id", f"call_{next(self._call_numbers)}")
        return message

    def _hear(self, record):
        self._heard.append(
            _copy({"run": record.run, "kind": record.kind, "fields": record.fields, "body": record.body})
        )

    async def _commit(self, write_all, writes):
        stated = [_as_mapping(write) for write in writes]
        if hook := next((each for each in self._hooks if any(each[0] == it.get("kind") for it in stated)), None):
            self._hooks.remove(hook)
            await hook[1]()
        if self._nonce:
            writes = [{**write, "body": {**write["body"], "nonce": self._nonce}} for write in stated]
        conditions = [_copy({name: write.get(name) for name in ("expect", "idempotency_key")}) for write in stated]
        receipts = await write_all(writes)
        self._commits.append(list(zip(conditions, receipts, strict=True)))
        return receipts

    # The outcome

    def recording(self):
        """Sections of lines, with placeholders for all that is random or depends on the time."""
        assert not self._replies, f"The model was never asked for {self._replies}."
        assert not self._hooks, f"These kinds were never written: {[kind for kind, _ in self._hooks]}."
        observations = self.do(self._observations())
        log = self._log(observations)
        commits = {each.id: line["commit"] for each, line in zip(observations, log, strict=True)}
        requests = without_repeated_tools([request for _, request in self._requests])
        sections = {
            "log": log,
            "requests": [
                {"after_commit": commits[latest], "request": request}
                for (latest, _), request in zip(self._requests, requests, strict=True)
            ],
            "on_record": self._heard_lines(log),
            "seen": self._seen,
            "reports": self.do(self._reports(observations)),
        }
        ids = [each.id for each in observations]
        return Placeholders(log, ids, self._origins, self.folder).put_in(_copy(sections))

    async def _observations(self):
        page = await self.store.timeline(limit=1000)
        assert page.next is None
        return sorted((each for each in page.items if not each.entity.startswith("_")), key=lambda each: each.position)

    def _log(self, observations):
        """What the store gives back. `commit` numbers the calls of `write_all`; a peer's observations have none."""
        stated = {receipt.id: (commit[0][1].id, given) for commit in self._commits for given, receipt in commit}
        numbers = {}
        log = []
        for each in observations:
            line = {"commit": None, "entity": each.entity, "op": each.op, "kind": each.kind}
            line |= {"fields": each.fields, "unset": each.unset, "body": each.body}
            more = {"from": each.source, "caused_by": each.caused_by, "stated_name": each.stated_name}
            if not each.writer.origin:
                first, given = stated[each.id]
                line["commit"] = numbers.setdefault(first, len(numbers) + 1)
                more |= given
            log.append(line | {name: value for name, value in more.items() if value is not None})
        return log

    def _heard_lines(self, log):
        """A record that is the same text as a stored observation is given as that one's commit."""

        def text(entity, line):
            return json.dumps([entity, line["kind"], line["fields"], line["body"]])

        unheard = [(text(line["entity"], line), line["commit"]) for line in log]
        lines = []
        for heard in self._heard:
            if same := next((each for each in unheard if each[0] == text(f"run/{heard['run']}", heard)), None):
                unheard.remove(same)
                heard = {"run": heard["run"], "kind": heard["kind"], "as_stored_in_commit": same[1]}
            lines.append(heard)
        return lines

    async def _reports(self, observations):
        lines = []
        for entity in dict.fromkeys(each.entity for each in observations if each.entity.startswith("run/")):
            run = await self.runs.get(entity.removeprefix("run/"))
            audit = await reports.audit(self.store, run.id)
            lines += [{"run": run.id, "fields": run.fields}, {"audit": audit}]
            lines.append({"audit_markdown": reports.audit_markdown(audit)})
            lines.append({"review_item": await reports.review_item(self.store, run.id)})
            for number in range(run.fields["settled"] + 1):
                if effects := await self.runs.effects_after(run.id, number):
                    lines.append({"effects_after": number, "effects": [_effect(each) for each in effects]})
        failures = (await reports.list_failures(self.store)).items
        lines += [{"failure": each} for each in sorted(failures, key=lambda each: each["failure"])]
        return lines


def failure(message, **options):
    """A failure that is tried again at once."""
    return ModelFailure(message, **{"retryable": True, "retry_after_seconds": 0, **options})


def play(scenario, folder):
    with Stage(folder) as stage:
        scenario(stage)
        return stage.recording()


def _effect(effect):
    return {name: getattr(effect, name) for name in ("turn", "call", "tool", "input", "outcome", "result")}


def _as_mapping(write):
    return write.model_dump(by_alias=True, exclude_unset=True) if hasattr(write, "model_dump") else write


def _copy(value):
    return json.loads(json.dumps(value))
