import asyncio
import json

import pytest
from click.testing import CliRunner

from substrate.cli.main import cli


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `substrate WORDS` in this process, in the folder of `database`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    async def run(*words, status=0, stdin=None):
        arguments = [str(word) for word in words]
        result = await asyncio.to_thread(CliRunner().invoke, cli, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def ask(command):
    """Runs `substrate WORDS --json`, and gives what it printed."""

    async def run(*words, **options):
        return json.loads((await command(*words, "--json", **options)).stdout)

    return run


@pytest.fixture(params=["file", "http"])
async def either_store(request, database, monkeypatch):
    """Points commands at `database`, directly and through a server in turn."""
    if request.param == "file":
        yield
        return
    from tests.support.serving import serving

    async with serving(database) as server:
        monkeypatch.setenv("SUBSTRATE_STORE", server.url)
        monkeypatch.setenv("SUBSTRATE_TOKEN", server.token)
        yield


@pytest.fixture(autouse=True)
def buffered_output(monkeypatch):
    """Unbuffered output would hide a missing flush."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
