import json
import signal

import pytest

from tests.support.processes import free_port
from tests.support.waiting import until


def subjects(output):
    return [json.loads(line)["subject"] for line in output.splitlines()]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_tail_prints_each_new_event_at_once_and_stops_cleanly(processes, local, stop):
    await local.observe("task/earlier")
    tail = processes.start("tail", "--type", "task")
    await until(lambda: "after position 1" in tail.stderr)
    await local.observe("bug/1")
    await local.observe("task/new")
    await until(lambda: tail.stdout)
    tail.popen.send_signal(stop)
    await tail.wait()
    assert (tail.code, subjects(tail.stdout), len(tail.stderr.splitlines())) == (0, ["task/new"], 1)


async def test_tail_reads_the_past_of_a_scope(either_store, command, local):
    await local.write_all([{"entity": name} for name in ["task/1", "bug/1", "note/1", "task/2"]])

    async def tail(*words):
        return subjects((await command("tail", "--no-follow", *words)).stdout)

    assert await tail("--after", 1, "--type", "task", "--type", "bug") == ["bug/1", "task/2"]
    assert await tail("--entity", "note/1") == ["note/1"]
    await command("tail", "--no-follow", "--after", 99, status=1)


async def test_a_subscription_is_added_listed_moved_and_removed(command, ask, local):
    await local.write_all([{"entity": "task/1"}, {"entity": "bug/1"}])
    added = await ask("subscriptions", "add", f"http://127.0.0.1:{free_port()}/", "--type", "task")
    assert added["secret"].startswith("whsec_") and added["lag"] == 0
    for words in ([], ["list"], ["show", added["id"]]):
        shown = (await command("subscriptions", *words)).stdout
        assert added["id"] in shown and added["secret"] not in shown
    assert (await ask("subscriptions", "seek", added["id"], "--after", 0))["lag"] == 1
    await command("subscriptions", "remove", added["id"])
    assert await ask("subscriptions") == []
    await command("subscriptions", "show", added["id"], status=1)


async def test_a_failed_delivery_can_be_seen(command, ask, server):
    added = await ask("subscriptions", "add", f"{server.url}/no-such-receiver")
    await command("observe", "task/1")
    [attempt] = await until(lambda: ask("subscriptions", "deliveries", added["id"]))
    assert (attempt["first_position"], attempt["ok"]) == (1, False)
    assert "failed" in (await command("subscriptions", "deliveries", added["id"])).stdout
