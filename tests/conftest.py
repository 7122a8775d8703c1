import os

import pytest

from substrate import connect
from tests.support.processes import TOKEN, Processes


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees the developer's store, token or model key."""
    for name in list(os.environ):
        if name.startswith(("SUBSTRATE_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process compiles the project again
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.close()


@pytest.fixture
def database(tmp_path):
    """The address of an empty database."""
    return str(tmp_path / "substrate.db")


@pytest.fixture
async def server(database):
    """The real server on a loopback socket, inside this process: `.url`, `.token`, `.headers`."""
    from tests.support.serving import serving

    async with serving(database) as running:
        yield running


@pytest.fixture
async def local(database):
    """Direct access to `database`."""
    async with connect(database) as opened:
        yield opened


@pytest.fixture(params=["file", "http"])
async def store(request, database):
    """Each kind of connection to `database` in turn."""
    if request.param == "http":
        from tests.support.serving import serving

        async with serving(database) as running, connect(running.url, token=TOKEN) as opened:
            yield opened
    else:
        async with connect(database) as opened:
            yield opened
