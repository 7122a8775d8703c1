import pytest

from benchmarks import load, streams


def port_of(server):
    return int(server.url.rpartition(":")[2])


async def test_the_load_generator_saves_each_write_once(server, local):
    writes = [load.write(load.kilobyte_write(f"task/{n}"), server.token) for n in range(20)]
    assert await load.rate(port_of(server), writes, connections=4) > 0
    assert len((await local.events()).items) == 20


async def test_a_replayed_write_gives_no_figure(server):
    write = load.write(load.kilobyte_write("task/1"), server.token)
    with pytest.raises(load.BenchmarkError, match="Expected 201, and got 200"):
        await load.rate(port_of(server), [write, write], connections=1)


async def test_a_stream_with_other_events_than_were_written_gives_no_figure(server, local):
    async with streams.reading(port_of(server), server.token, 2) as readers:
        positions = [(await local.observe("task/1", {"step": step})).position for step in range(3)]
        await streams.received(readers, positions)
        with pytest.raises(load.BenchmarkError, match="skipped, repeated or reordered"):
            await streams.received(readers, positions[::-1])
