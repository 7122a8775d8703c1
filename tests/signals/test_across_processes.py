from tests.support.following import write
from tests.support.receivers import Receiver, hang
from tests.support.waiting import until


async def test_a_write_from_the_command_line_reaches_the_servers_subscribers(server, local, database, processes):
    async with Receiver() as receiver:
        await receiver.subscribe(local)
        command = await processes.run("observe", "task/1", "status=open", "--store", database)
        assert command.code == 0, command.stderr

        await receiver.saw(1)
    assert receiver.events[0]["data"]["fields"] == {"status": "open"}


async def test_of_two_servers_one_delivers_and_the_other_takes_over_when_it_is_killed(local, database, processes):
    async with Receiver() as receiver:
        made = await receiver.subscribe(local)
        first = await processes.serve(database)
        await write(local, 1)
        await receiver.saw(1)
        await processes.serve(database)
        await write(local, 29)

        async def saved():
            return (await local.subscription(made.id)).cursor == 30

        await until(saved)
        receiver.answer = hang
        await write(local, 10)
        await receiver.saw(31)
        first.kill()
        receiver.answer = lambda request: 204

        assert await receiver.saw(40) == [*range(1, 32), *range(31, 41)]
