"""The process that checks slow schemas works whatever the program that starts it has set up."""

import signal
import sys
import time

import httpx
import pytest

from substrate import Invalid
from substrate.storage.commit import schema_checks


async def test_the_helper_works_for_a_program_with_an_odd_import_path_and_ignored_signals(local, monkeypatch, tmp_path):
    schema_checks._helper.stop()
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    await local.set_policy("task", schema={"properties": {"a": {"pattern": r"(?=.*\d)(?=.*[A-Z]).{8,}"}}})
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGCHLD, signal.SIGPROF)}
    try:
        await local.observe("task/1", {"a": "Password1"})
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    with pytest.raises(Invalid, match="takes over"):
        await local.observe("task/1", {"a": "a" * 200_000})


async def test_a_writer_that_may_not_read_is_told_how_long_to_wait_for_its_share(server, monkeypatch):
    await server.store.observe("task/1")
    await server.store.set_policy("task", schema={"properties": {"a": {"pattern": "^(?!x)"}}})
    headers = {"Authorization": f"Bearer {(await server.store.create_principal('blind', write=['task'])).token}"}
    monkeypatch.setattr(schema_checks, "_paid_off_at", {"blind": time.monotonic() + 600})
    async with httpx.AsyncClient(base_url=server.url, verify=False, headers=headers) as http:
        reply = await http.post("/v1/observations", json={"entity": "task/1", "fields": {"a": "a"}})
    assert reply.status_code == 429
    assert int(reply.headers["retry-after"]) > 60
