"""Runs `substrate` commands in one folder, out of reach of the user's settings, and ends every one that it started."""

import asyncio
import os
import shlex
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 60
_GRACE_SECONDS = 5


class DemoFailed(Exception):
    """A step did not do what the demo says of it."""


@dataclass(frozen=True)
class Command:
    line: str
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def failure(self, what: str) -> DemoFailed:
        return DemoFailed("\n".join([f"`{self.line}` {what}. Its last lines:", *self.output().splitlines()[-10:]]))


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not _is_setting(name)}
        self.environment |= {"NO_PROXY": "*", "XDG_CONFIG_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
        self._started: list[Command] = []
        self._needed: list[Command] = []

    def start(self, *words: str, **environment: str) -> Command:
        """Start a command that must stay alive until it is killed."""
        self._needed.append(command := self._spawn(words, environment))
        return command

    async def run(self, *words: str, **environment: str) -> Command:
        command = self._spawn(words, environment)
        async for _ in self.looks(f"`{command.line}` to finish"):
            if command.process.poll() is not None:
                break
        if command.process.returncode:
            raise command.failure(f"exited with {command.process.returncode}")
        return command

    def kill(self, command: Command) -> None:
        self._needed.remove(command)
        command.process.kill()
        command.process.wait()

    async def looks(self, awaited: str) -> AsyncIterator[None]:
        """Moments at which to look for something. It fails if that takes too long, or if a process has died."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for command in self._needed:
                if command.process.poll() is not None:
                    raise command.failure(f"ended early, with {command.process.returncode}")
            yield
            await asyncio.sleep(0.05)
        raise DemoFailed(f"Waited {PATIENCE_SECONDS} s for {awaited}.")

    def close(self) -> None:
        # All are told first, so that they end even if a second Ctrl-C cuts the wait short.
        for command in reversed(self._started):
            command.process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for command in self._started:
            with suppress(subprocess.TimeoutExpired):
                command.process.wait(max(0, deadline - time.monotonic()))
            command.process.kill()
            command.process.wait()

    def _spawn(self, words: tuple[str, ...], environment: dict[str, str]) -> Command:
        log = self.folder / "logs" / f"{len(self._started) + 1}-{words[0]}.log"
        log.parent.mkdir(mode=0o700, exist_ok=True)
        with log.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "substrate", *words],
                cwd=self.folder,
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self._started.append(command := Command(shlex.join(["substrate", *words]), process, log))
        return command


def _is_setting(name: str) -> bool:
    return name.startswith(("SUBSTRATE_", "ANTHROPIC_")) or name.lower().endswith("_proxy")
