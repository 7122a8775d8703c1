import pytest

from harness.engine import decide


@pytest.fixture
def serve(monkeypatch):
    """Point the real SDK at a strict server that follows this script."""
    from harness.testing import ScriptedModel

    monkeypatch.setattr(decide, "FIRST_RETRY_SECONDS", 0.001)
    servers = []

    def start(*script):
        servers.append(server := ScriptedModel(*script).serve().__enter__())
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.__exit__()
        assert server.refused == []
