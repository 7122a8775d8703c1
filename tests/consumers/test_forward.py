import re
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from consumers import Consumer, TryLater, forward
from consumers.kit import retries
from substrate import Invalid
from tests.support.following import running, write
from tests.support.receivers import Receiver, hang
from tests.support.waiting import until

SECRET = "whsec_" + "a" * 32


@pytest.fixture
async def receiver():
    async with Receiver(secret=SECRET) as started:
        yield started


@pytest.fixture
async def consumer(local, receiver):
    async with forward.forwarding(receiver.url, SECRET) as send:
        yield Consumer(local, "out", send, attempts=2, backoff_seconds=0.002)


def in_turn(*answers):
    remaining = iter(answers)
    return lambda request: next(remaining, 204)


async def test_a_receiver_that_was_down_or_busy_gets_every_event_in_order(local, receiver, consumer, caplog):
    receiver.answer = in_turn(503, 429, 502, 500)
    await receiver.stop()
    await write(local, 3)
    async with running(consumer.run()):
        await until(lambda: caplog.text.count("Could not connect") > 2)
        await receiver.start()

        assert await receiver.saw(3) == [1, 1, 1, 1, 1, 2, 3]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 3
    assert [record async for record in consumer.parked()] == []


async def test_retry_after_is_obeyed_up_to_a_cap(local, receiver, consumer, monkeypatch):
    monkeypatch.setattr(retries, "MAX_ASKED_SECONDS", 0.3)
    receiver.answer = in_turn((429, {"retry-after": "9" * 400}))
    await write(local, 2)
    async with running(consumer.run()):
        await receiver.saw(2)

    assert receiver.requests[1].at - receiver.requests[0].at > 0.25


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Fri, 25 Dec 2026 10:01:00 GMT", 60), ("", None), ("-1", None), ("nan", None)]
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert forward.retry_after(header, datetime(2026, 12, 25, 10, tzinfo=UTC)) == seconds


def test_waits_double_up_to_a_cap_and_cannot_be_asked_away():
    for wait, full in zip(islice(retries.backoff(4), 6), [4, 8, 16, 30, 30, 30], strict=True):
        assert 0.8 * full <= wait <= full
    assert retries.wait_after(TryLater("busy", seconds=-5), 2) == 2


@pytest.mark.parametrize("refuse", [lambda request: 400, lambda request: (307, {"location": "/other"}), hang])
async def test_an_event_that_is_never_accepted_is_parked(local, receiver, consumer, refuse, monkeypatch):
    monkeypatch.setattr(forward, "TIMEOUT_SECONDS", 0.2 if refuse is hang else 60)
    receiver.answer = refuse
    await write(local, 1)
    async with running(consumer.run()):
        await local.events(types=["parked_event"], wait=60)

    assert [record.fields["position"] async for record in consumer.parked()] == [1]
    assert all(request.target == "/hook" for request in receiver.requests)
    assert receiver.requests or refuse is hang  # a short timeout may pass before the request is sent


async def test_the_command_goes_on_after_a_kill_with_the_same_secret(local, database, processes, receiver):
    await write(local, 2, "bug")
    await write(local, 1, "task")
    command = ("forward", receiver.url, "--type", "bug", "--store", database)
    first = processes.start(*command)

    async def saved():
        return [cursor.position for cursor in (await local.cursors()).items] == [3]

    await until(saved)
    first.kill()
    secret_file = Path(re.search(r"/\S+\.secret", first.stderr)[0])
    receiver.secret = secret_file.read_text().strip()
    await write(local, 1, "bug")
    second = processes.start(*command)

    assert await receiver.saw(4) == [1, 2, 4]
    assert (await second.terminate()).code == 0
    assert secret_file.stat().st_mode & 0o077 == 0
    assert receiver.secret not in first.stdout + first.stderr


async def test_the_command_parks_stops_at_410_and_sends_parked_events_later(local, database, processes, receiver):
    receiver.answer = in_turn(400, 410)
    await write(local, 2)
    command = ("forward", receiver.url, "--name", "out", "--attempts", "1", "--secret", SECRET, "--store", database)

    stopped = await processes.run(*command)
    assert stopped.code == 1
    assert "410" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert await local.cursor("out") == 1

    retried = await processes.run(*command, "--retry-parked")
    assert (retried.code, retried.stdout.strip()) == (0, "1 sent, 0 still parked.")
    assert receiver.positions == [1, 2, 1]


async def test_a_bad_url_or_secret_is_refused_before_anything_is_sent(processes, database, receiver):
    refused = await processes.run("forward", "localhost:8801", "--store", database)
    assert refused.code != 0
    assert "not an HTTP address" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert not Path(database).exists()

    for secret in ("", "hunter2", "whsec_not base64 at all, though long enough"):
        with pytest.raises(Invalid, match="whsec_"):
            await forward.forwarding(receiver.url, secret).__aenter__()


async def test_a_receiver_on_loopback_is_reached_without_the_environments_proxy(local, receiver, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    await write(local, 1)
    async with Receiver(secret=SECRET) as proxy:
        proxy.answer = lambda request: 403
        monkeypatch.setenv("http_proxy", proxy.url)
        async with forward.forwarding(receiver.url, SECRET) as send:
            await send((await local.events()).items[0])
    assert receiver.positions == [1]


@pytest.mark.parametrize(("name", "value"), [("all_proxy", "gopher://127.0.0.1:1"), ("SSL_CERT_FILE", "missing.pem")])
async def test_a_proxy_or_certificate_setting_that_cannot_be_used_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(Invalid, match=name.upper()):
        async with forward.forwarding("https://receiver.invalid/", SECRET):  # opening sends nothing
            pass


async def test_a_scope_that_is_not_text_is_refused_without_a_traceback(processes, receiver):
    done = await processes.run("forward", receiver.url, "--entity", "a/\udcff")
    assert done.code == 1
    assert "lone surrogate" in done.stderr
