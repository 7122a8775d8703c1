"""A receiver may close a kept connection at any moment. That is not the event's attempt."""

import asyncio
import socket
import struct

import pytest

from consumers.forward import forwarding
from consumers.mirror import github_api
from substrate.webhooks.delivery import delivering
from tests.signals.test_webhooks import settled
from tests.support.following import write
from tests.support.receivers import Receiver

SECRET = "whsec_" + "A" * 32


class Closing(Receiver):
    """Reads one request from each connection, and closes it 50 ms after the reply, which does not announce that."""

    def __init__(self, reset=False):
        super().__init__()
        self.reset = reset

    async def _respond(self, request, writer):
        await super()._respond(request, writer)
        await asyncio.sleep(0.05)
        if self.reset:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return False


@pytest.mark.parametrize("reset", [False, True])
async def test_every_webhook_arrives_once(local, reset):
    async with Closing(reset) as receiver, delivering(local):
        made = await receiver.subscribe(local)
        await write(local, 10)

        assert (await settled(local, made.id)).failed == 0
    assert receiver.positions == list(range(1, 11))
    assert len((await local.deliveries(made.id)).items) == 10


@pytest.mark.parametrize(("answer", "seen"), [(b"", [1, 2, 2, 3]), (b"not HTTP\r\n\r\n", [1, 2, 3])])
async def test_a_bad_answer_or_silence_on_a_new_connection_is_the_attempt(local, receiver, answer, seen):
    receiver.answer = lambda request: 204 if request.positions == [1] else answer
    made = await receiver.subscribe(local)
    await write(local, 3)

    async with delivering(local):
        assert (await settled(local, made.id)).failed == 2
    assert receiver.positions == seen


async def test_forwarding_spends_no_attempt_on_it(local):
    await write(local, 4)
    async with Closing() as receiver, forwarding(receiver.url, SECRET) as send:
        receiver.secret = SECRET
        for event in (await local.events()).items:
            await send(event)

    assert receiver.positions == [1, 2, 3, 4]


async def test_the_github_mirror_never_has_to_doubt_a_creation_for_it(monkeypatch):
    monkeypatch.setattr(github_api, "WRITE_GAP_SECONDS", 0)
    async with Closing() as receiver:
        api = github_api.Api(receiver.url, "token")
        for number in range(4):
            assert (await api.request("POST", "/issues", {"number": number})).is_success
        await api.close()

    assert len(receiver.requests) == 4
