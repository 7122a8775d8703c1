"""A real process is killed on both sides of every commit and every effect, with the real SDK and the strict server."""

import sys
from collections import Counter
from pathlib import Path

from harness.testing import call, reply, think

RISKY = ["book", "mail ada", "mail bo", "pay"]


async def test_a_kill_at_any_point_loses_nothing_and_repeats_nothing(serve, processes, tmp_path):
    server = serve(
        reply(think("Hm."), call("look"), call("mail", to="ada"), call("save"), call("pay"), call("mail", to="bo")),
        reply(think(redacted=True), call("book")),
        "Done.",
    )
    sweep = await processes.spawn(sys.executable, Path(__file__).with_name("sweep.py"), tmp_path).wait()
    assert sweep.code == 0, sweep.stderr
    lives, doubted = sweep.json(), {}

    for point, lines in lives.items():
        end = lines[-1]
        effects = [line.get("effect") for line in lines]
        assert (end["run"]["status"], end["run"]["output"]) == ("succeeded", "Done."), point
        assert sorted(end["results"]) == sorted([*RISKY, "look", "save"]), point
        assert sorted(each for each in effects if each in RISKY) == RISKY, point
        assert len({line["key"] for line in lines if line.get("effect") == "save"}) == 1, point
        assert any(line.get("approved") for line in lines[: effects.index("pay")]), point
        assert end["spent"] == end["run"]["microdollars"] > 0, point

        doubted[point] = [each for line in lines for each in line.get("doubts", [])]
        assert len(doubted[point]) <= 1, point

        requests = [each for each in server.requests if f'"{point}"'.encode() in each.raw]
        assert len({each.raw for each in requests}) == 3, point
        for place, line in enumerate(lines):
            if line.get("restart"):
                assert not set(line["results"]) & set(effects[place:]), point
                asked = Counter(each.turn for each in requests)
                assert all(asked[turn + 1] == 1 for turn in range(line["turns"])), point

    assert (doubted["after pay"], doubted["before mail bo"]) == (["pay"], ["mail bo"])
    assert (doubted["after book"], doubted["before book"]) == ([], ["book"])
    assert {"before commit 12", "after commit 12"} <= set(lives)
    assert server.refused == []
