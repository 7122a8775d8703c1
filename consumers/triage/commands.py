"""Runs one of the operator's programs: never through a shell, for a bounded time, with bounded output."""

import asyncio
import contextlib
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

TIMEOUT_SECONDS = 300
_MOST_OUTPUT_BYTES = 64 * 1024 * 1024
_ERROR_BYTES = 1000


class CommandFailed(Exception):
    """A program could not start, ran out of time or exited with an error."""


async def output_of(
    command: Sequence[str], folder: Path, *, given: bytes = b"", env: Mapping[str, str] | None = None
) -> str:
    """What the program printed, without the last line end. `given` is its standard input."""
    name = Path(command[0]).name
    # Files rather than pipes: a program that outlives a killed daemon can still read its input, and finish.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=folder, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )
        except OSError as error:
            raise CommandFailed(f"{name} could not start: {error.strerror}.") from None
        try:
            await asyncio.wait_for(process.wait(), TIMEOUT_SECONDS)
        except TimeoutError:
            raise CommandFailed(f"{name} took over {TIMEOUT_SECONDS} s.") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            stderr.seek(max(stderr.seek(0, os.SEEK_END) - _ERROR_BYTES, 0))
            said = " ".join(stderr.read().decode(errors="replace").split())
            raise CommandFailed(f"{name} exited with {process.returncode}: {said or 'no message'}")
        if stdout.seek(0, os.SEEK_END) > _MOST_OUTPUT_BYTES:
            raise CommandFailed(f"{name} printed over {_MOST_OUTPUT_BYTES:,} bytes.")
        stdout.seek(0)
        return os.fsdecode(stdout.read()).removesuffix("\n")
