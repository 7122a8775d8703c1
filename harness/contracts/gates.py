"""Running gates. Each ends in a verdict with bounded output, within its timeout, whatever it does."""

import inspect
import json
import os
import re
from collections.abc import Callable
from typing import Any

from harness.agents.invoking import bounded, in_thread, invoke
from harness.contracts import commands, files
from harness.contracts.files import Unfit
from harness.contracts.gate import Gate, GateLike, Scene, Verdict, as_gate, describe_gate
from harness.contracts.spec import Contract
from harness.contracts.values import as_json
from harness.text import describe
from substrate import Invalid, NotFound, json_schema


async def check(gate: GateLike, scene: Scene) -> Verdict:
    """Raises only if it is cancelled, or given something that is no gate."""
    gate = as_gate(gate)
    if gate.command:
        verdict = await commands.run(gate, scene)
    else:
        verdict = _judge(await bounded(_look(gate, scene), gate.timeout_seconds), gate)
    retry = verdict.result == "failed" and bool(verdict.retry)
    return Verdict(verdict.result, commands.both_ends(str(verdict.output)), retry, gate.kind)


async def check_health(contract: Contract, scene: Scene) -> Verdict:
    """Anything but `passed` means that the environment is unfit to judge an agent in."""
    if missing := [name for name in contract.requires_env if not os.environ.get(name, "").strip()]:
        return Verdict("failed", f"Not set in the environment: {', '.join(missing)}.", False, "health")
    if not os.path.isdir(scene.folder):
        return Verdict("failed", "The contract's folder does not exist.", False, "health")
    verdict = await check(contract.health, scene) if contract.health else Verdict("passed")
    output = verdict.output
    # A command's or function's output does not say which check it came from. The other kinds do.
    if contract.health and contract.health.kind in ("command", "function") and not verdict.passed:
        named = commands.both_ends(describe_gate(contract.health), 400)
        output = commands.both_ends(f"The health check ({named}) did not pass.\n{output}")
    return Verdict(verdict.result, output, False, "health")


async def _look(gate: Gate, scene: Scene) -> Verdict:
    if gate.file and not os.path.isdir(scene.folder):
        return Verdict("broken", "The contract's folder does not exist.")
    if gate.function:
        return await _function(gate.function, scene)
    if gate.entity:
        return await _entity(gate, scene)
    verdict: Verdict = await in_thread(lambda: _schema(gate, scene) if gate.schema else _file(gate, scene))
    return verdict


def _judge(outcome: Verdict | BaseException, gate: Gate) -> Verdict:
    if isinstance(outcome, Verdict):
        return outcome
    # When the store fails to answer, the agent's work has not been judged, so the gate is broken and not failed.
    if gate.kind == "entity":
        return Verdict("broken", f"The gate could not look: {describe(outcome)}")
    if isinstance(outcome, TimeoutError) and not outcome.args:
        return Verdict("failed", f"Timed out after {gate.timeout_seconds:g} s.")
    return Verdict("failed", str(outcome) if isinstance(outcome, Unfit) else describe(outcome))


async def _function(function: Callable[..., Any], scene: Scene) -> Verdict:
    arguments = [scene] if inspect.signature(function).parameters else []
    answer = await invoke(lambda: function(*arguments), {})
    if isinstance(answer, bool):
        return Verdict("passed" if answer else "failed", f"The function returned {answer}.")
    if isinstance(answer, Verdict) and answer.result in ("passed", "failed", "broken"):
        return answer
    # Other values are not taken as true or false, since a returned error message would then pass.
    return Verdict("broken", f"The function returned {answer!r:.200}. It must return True, False or a Verdict.")


def _file(gate: Gate, scene: Scene) -> Verdict:
    assert gate.file
    files.regular(scene.folder, gate.file, files.MAX_HASHED_BYTES)
    if gate.contains and gate.contains not in files.text_of(scene.folder, gate.file):
        raise Unfit(f"{gate.file} does not contain {as_json(gate.contains)}.")
    if gate.sha256 and (found := files.digest_of(scene.folder, gate.file)) != gate.sha256:
        raise Unfit(f"{gate.file} has the SHA-256 {found}, not {gate.sha256}.")
    return Verdict("passed", f"Checked that {describe_gate(gate)}.")


def _schema(gate: Gate, scene: Scene) -> Verdict:
    assert gate.schema
    subject = gate.file or "The answer"
    source = files.text_of(scene.folder, gate.file) if gate.file else _unfenced(scene.output or "")
    try:
        document = json.loads(source, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise Unfit(f"{subject} is not JSON: {error}.") from None
    try:
        problems = json_schema.problems(gate.schema, document)
    except json_schema.BrokenSchema as error:
        return Verdict("broken", f"The schema {error}")
    if problems:
        listed = "".join(f"\n{place}: {commands.both_ends(cause, 400)}" for place, cause, _ in problems)
        raise Unfit(f"{subject} does not fit the schema:{listed}")
    return Verdict("passed", f"{subject} fits the schema.")


def _unfenced(answer: str) -> str:
    fenced = re.fullmatch(r"```(?:json)?\r?\n(.*)```", answer.strip(), re.DOTALL | re.IGNORECASE)
    return fenced[1] if fenced else answer


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


async def _entity(gate: Gate, scene: Scene) -> Verdict:
    def fill(match: re.Match[str]) -> str:
        if match[1] and match[1] not in scene.context:
            raise Invalid(f"The run's context has no {match[1]}.")
        return str(scene.context[match[1]]) if match[1] else scene.run_id

    assert gate.entity
    name = re.sub(r"\{(?:run_id|context\.([^{}]+))\}", fill, gate.entity)
    try:
        snapshot = await scene.store.get(name)
    except NotFound:
        return Verdict("failed", f"{name} does not exist.")
    problems = [
        f"{name} has {key} = {as_json(snapshot.fields.get(key)):.300}, not {as_json(wanted):.300}."
        for key, wanted in sorted((gate.fields or {}).items())
        if not _same(snapshot.fields.get(key), wanted)
    ]
    if problems:
        return Verdict("failed", "\n".join(problems))
    return Verdict("passed", f"{name} has {as_json(gate.fields)}." if gate.fields else f"{name} exists.")


def _same(found: Any, wanted: Any) -> bool:
    """As JSON compares: 1 is 1.0, and is not true."""
    return not json_schema.problems({"const": wanted}, found)
