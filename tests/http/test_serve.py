import asyncio
import json
import logging
import re
import signal
import socket
from collections import Counter
from contextlib import aclosing
from pathlib import Path

import httpx
import pytest

from substrate import StoreLimits, TooLarge, connect
from substrate.cli.serve import serve
from substrate.http.logs import JsonLines
from substrate.operator_token import find_token
from tests.support.processes import SUBSTRATE, TOKEN, free_port
from tests.support.waiting import take, until


async def test_the_printed_suggestions_work_and_local_clients_need_no_token(processes, tmp_path):
    server = processes.start("serve", "--port", 0)
    await until(lambda: "curl" in server.stdout or server.code is not None)
    url, port = re.search(r"http://127\.0\.0\.1:(\d+)", server.stdout).group(0, 1)
    token = (tmp_path / "substrate.db.token").read_text().strip()
    observe, _, curl = [line.strip() for line in server.stdout.splitlines() if line.startswith("  ")]
    (elsewhere := tmp_path / "elsewhere").mkdir()

    assert (await processes.run(*observe.split()[1:], cwd=elsewhere)).code == 0
    header, target = re.fullmatch(r'curl -H "Authorization: (.*)" (\S+)', curl).groups()
    async with httpx.AsyncClient(verify=False) as http, connect(url) as store:
        headers = {"Authorization": header.replace("$(cat substrate.db.token)", token)}
        assert (await http.get(target, headers=headers)).json()["fields"] == {"status": "open"}
        assert (await http.get(target)).status_code == 401
        assert (await store.info()).position == 1
    assert token not in server.stdout + server.stderr

    server.kill()
    assert find_token("127.0.0.1", int(port)) is None  # whatever takes the port next is not offered it


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_ends_streams_and_waits_and_exits_0(processes, database, stop):
    server = await processes.serve(database)
    async with httpx.AsyncClient(base_url=server.url, headers=server.headers, verify=False, timeout=30) as http:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(f"GET /v1/events?wait=60 HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n\r\n".encode())
        async with http.stream("GET", "/v1/events/stream") as stream:
            server.process.popen.send_signal(stop)
            assert await stream.aread() == b"id: 0\n\n"
        assert (await asyncio.wait_for(reader.read(), 30)).endswith(b'{"items":[],"next":0}')
        writer.close()
    assert (await server.process.wait()).code == 0
    assert [json.loads(line)["message"] for line in server.process.stderr.splitlines()] == ["serving", "stopped"]


async def test_killing_the_server_under_8_writers_loses_and_doubles_nothing(processes, database):
    server = await processes.serve(database)
    acknowledged, done = {}, asyncio.Event()

    async def write(name):
        async with connect(server.url, token=TOKEN) as store:
            count = 0
            while not done.is_set():
                receipt = await store.observe(f"writer/{name}", {"n": count})
                count += 1
                assert (receipt.version, receipt.replayed) == (count, False)
                acknowledged[receipt.position] = (receipt.entity, count - 1)

    async def progress():
        goal = len(acknowledged) + 100
        await until(lambda: len(acknowledged) > goal and len(Counter(e for e, _ in acknowledged.values())) == 8)

    async with connect(server.url, token=TOKEN) as store, aclosing(store.follow(after=0)) as events:
        async with asyncio.TaskGroup() as writers:
            for name in range(8):
                writers.create_task(write(name))
            seen = await take(events, 1)
            for _ in range(2):
                await progress()
                server.kill()
                await server.start()
            await progress()
            done.set()
        assert (await store.info()).position == len(acknowledged)
        seen += await take(events, len(acknowledged) - 1)
        assert [(event.position, (event.entity, event.fields["n"])) for event in seen] == sorted(acknowledged.items())
        assert (await store.verify()).ok


async def test_limits_follow_their_flags_and_logs_are_json_without_secrets(processes, database):
    limits = ["--max-request-bytes", 2000, "--max-array-writes", 2, "--max-snapshot-bytes", 100, "--max-depth", 3]
    server = await processes.serve(database, "--log-level", "debug", *limits)
    async with connect(server.url, token=TOKEN) as store, httpx.AsyncClient(verify=False) as http:
        write = {"entity": "a/hunter2"}
        for past in [{"body": "x" * 2000}, {"fields": {"x": "hunter2" * 20}}, {"body": [[[[[]]]]]}]:
            with pytest.raises(TooLarge):
                await store.write(write | past)
        with pytest.raises(TooLarge):
            await store.write_all([write] * 3)
        subscription = await store.subscribe(f"{server.url}/hook/hunter2?key=hunter2")
        await store.write(write | {"fields": {"password": "hunter2"}})
        await http.get(f"{server.url}/v1/entities/a/hunter2?token=hunter2", headers={"authorization": "Bearer hunter2"})

        async def attempted():
            return (await store.deliveries(subscription.id)).items

        await until(attempted)
    await server.process.terminate()

    statuses = {json.loads(line).get("status") for line in server.process.stderr.splitlines()}
    assert statuses >= {201, 401, 404, 413}
    for secret in (TOKEN, "hunter2", subscription.secret.removeprefix("whsec_")):
        assert secret not in server.process.stdout + server.process.stderr


def test_an_exception_is_logged_by_class_and_place_without_its_text():
    secret = "hunter2"
    with pytest.raises(ValueError) as caught:
        int(secret)
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, caught.value, caught.tb)})
    line = JsonLines().format(record)
    assert "ValueError" in line and Path(__file__).name in line and secret not in line


def test_each_limit_has_a_flag():
    assert vars(StoreLimits()).keys() <= {parameter.name for parameter in serve.params}


async def test_mistakes_get_a_message_and_leave_no_files(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "is in use": ["--port", taken.getsockname()[1]],
            "needs a database": ["--port", 0, "--store", f"http://127.0.0.1:{free_port()}"],
            "without spaces": ["--port", 0, "--token", "two words"],
            "1 or more": ["--port", 0, "--max-depth", 0],
        }
        started = {cause: processes.spawn(SUBSTRATE, "serve", *flags) for cause, flags in mistakes.items()}
        for cause, process in started.items():
            assert (await process.wait()).code == 1
            assert cause in process.stderr and "Traceback" not in process.stderr
    assert not list(tmp_path.glob("substrate.db*"))
