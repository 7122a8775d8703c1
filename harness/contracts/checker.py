"""Carrying out a run's checks, with the contract that this process loaded. It only hands back findings."""

import asyncio
import copy
from dataclasses import replace

from harness.agents.guard import for_tools
from harness.contracts import gates
from harness.contracts.commands import has_program
from harness.contracts.files import fingerprints
from harness.contracts.gate import Scene, Verdict, describe_gate
from harness.contracts.spec import Contract
from harness.record.contract import Hashes
from harness.record.kinds.checks import Checked
from harness.record.progress import Check, digest
from harness.record.state import State
from substrate import Store


class Checker:
    """`no_model` says why the model cannot be asked here, if it cannot."""

    def __init__(self, contract: Contract, store: Store, run: str, no_model: str | None) -> None:
        self._contract, self._no_model = contract, no_model
        self._scene = Scene(contract.folder, for_tools(store), run, contract.context, "", contract.wrapper)

    async def health(self) -> Verdict:
        if self._no_model:
            return Verdict("failed", self._no_model, retry=False, kind="health")
        return await gates.check_health(self._contract, self._scene_for(""))

    async def is_mended(self, state: State) -> bool:
        """Whether an unscored run is worth another try: health is good, and a program that was missing is there."""
        found = state.progress.setback
        if found and found.result == "broken" and found.number:
            contract, index = self._contract, found.number - 1
            gate = contract.stop_if[index] if found.what == "stop" else contract.steps[index].gate
            if gate.command and not has_program(gate, self._scene):
                return False
        return (await self._fitness(state))[0].passed

    async def _fitness(self, state: State) -> tuple[Verdict, Hashes | None]:
        """Check health, and take the first hashes of the files to leave unchanged. A missing file is bad health."""
        contract, verdict = self._contract, await self.health()
        if not (verdict.passed and contract.unchanged and state.fields.baseline is None):
            return verdict, None
        hashes = await asyncio.to_thread(fingerprints, contract, contract.unchanged)
        if missing := [name for name, found in hashes.items() if found is None]:
            said = (
                f"`unchanged` names {', '.join(missing)}, where there is no file, or too much to hash. "
                "Put the files in place, or correct the contract and start a new run."
            )
            return Verdict("failed", said, retry=False, kind="health"), None
        return verdict, hashes

    async def check(self, wanted: Check, state: State) -> Checked:
        verdict, hashes = await self._look(wanted, state)
        sick = None
        if verdict.result == "failed" and wanted.what != "health" and not (health := await self.health()).passed:
            sick = health.output
        scored = verdict.result == "failed" and sick is None and wanted.what in ("gate", "recheck", "artifacts")
        return Checked(
            what=wanted.what,
            step=state.fields.step,
            attempt=state.fields.attempt,
            number=wanted.number,
            result=verdict.result,
            output=verdict.output,
            kind="credentials" if self._no_model else verdict.kind,
            retry=scored and verdict.retry,
            sick=sick,
            counted=scored and not state.progress.excused,
            hashes=hashes,
        ).with_its_fields()

    async def _look(self, wanted: Check, state: State) -> tuple[Verdict, Hashes | None]:
        contract, index = self._contract, (wanted.number or 0) - 1
        if wanted.what == "health":
            return await self._fitness(state)
        if wanted.what == "unchanged":
            hashes = await asyncio.to_thread(fingerprints, contract, contract.unchanged)
            if digest(hashes) == state.fields.baseline:
                return Verdict("passed", kind="file"), hashes
            before = state.progress.baseline  # a fork from turn 0 has only the one hash over them all
            names = [name for name in hashes if before is None or before.get(name) != hashes[name]]
            return Verdict("failed", f"Changed{'' if before else ', one of'}: {', '.join(names)}.", kind="file"), hashes
        if wanted.what == "artifacts":
            hashes = await asyncio.to_thread(fingerprints, contract, contract.artifacts)
            if missing := [name for name, found in hashes.items() if found is None]:
                return Verdict("failed", f"Missing: {', '.join(missing)}.", kind="file"), hashes
            return Verdict("passed", kind="file"), hashes
        scene = self._scene_for(state.answers.get(index + 1, "") if wanted.what == "recheck" else state.answer)
        if wanted.what == "stop":
            met = await gates.check(contract.stop_if[index], scene)
            if met.result == "broken":
                return met, None
            said = f"{describe_gate(contract.stop_if[index])}\n{met.output}".strip()
            return Verdict("failed" if met.passed else "passed", said if met.passed else "", kind=met.kind), None
        step = contract.steps[index]
        verdict = await gates.check(step.gate, scene)
        return replace(verdict, retry=verdict.retry and step.retry), None

    def _scene_for(self, output: str) -> Scene:
        return replace(self._scene, output=output, context=copy.deepcopy(self._scene.context))
