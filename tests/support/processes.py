import asyncio
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import httpx

from tests.support.waiting import PATIENCE_SECONDS, until

ROOT = Path(__file__).parents[2]
SUBSTRATE = str(Path(sys.executable).with_name("substrate"))
TOKEN = "the-operators-token-in-tests"


# The system never gives these to a socket that asks for any port, so one stays free while its server starts or is dead.
_PORTS = range(20_000, 32_000)
_ports_in_turn = islice(cycle(_PORTS), secrets.randbelow(len(_PORTS)), None)


def free_port():
    for port in islice(_ports_in_turn, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No free port was found.")


class Process:
    """A real process, with its output in files."""

    def __init__(self, command, logs, cwd, env):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd,
                env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def code(self):
        return self.popen.poll()

    def json(self):
        return json.loads(self.stdout)

    async def wait(self):
        await asyncio.to_thread(self.popen.wait, PATIENCE_SECONDS * 2)
        return self

    async def terminate(self):
        self.popen.terminate()
        return await self.wait()

    def kill(self):
        """SIGKILL, children included."""
        if self.code is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()


class Processes:
    """Starts processes in a test's folder, and kills what is left of them afterwards."""

    def __init__(self, folder):
        self.folder, self._started = folder, []
        self._logs = folder / ".logs"
        self._logs.mkdir(exist_ok=True)

    def spawn(self, *command, env=None, cwd=None):
        self._started.append(Process(command, self._logs / str(len(self._started)), cwd or self.folder, env))
        return self._started[-1]

    def start(self, *arguments, **options):
        """Start `substrate ARGUMENTS`."""
        return self.spawn(SUBSTRATE, *arguments, **options)

    async def run(self, *arguments, **options):
        """Run `substrate ARGUMENTS` to its end."""
        return await self.start(*arguments, **options).wait()

    async def serve(self, store, *flags, env=None):
        return await Server(self, store, flags, env).start()

    def close(self):
        for process in self._started:
            process.kill()


class Server:
    """`substrate serve` in a process. After `kill`, `start` brings it back on the same port."""

    token = TOKEN

    def __init__(self, processes, store, flags, env):
        self._processes, self.store, self._flags, self._env = processes, store, flags, env
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.headers = {"Authorization": f"Bearer {TOKEN}"}

    async def start(self):
        arguments = ["serve", "--store", self.store, "--port", self.port, "--token", TOKEN, *self._flags]
        self.process = self._processes.start(*arguments, env=self._env)
        async with httpx.AsyncClient(verify=False) as client:

            async def healthy():
                assert self.process.code is None, self.process.stderr
                try:
                    return (await client.get(f"{self.url}/healthz")).is_success
                except httpx.TransportError:
                    return False

            await until(healthy)
        return self

    def kill(self):
        self.process.kill()
