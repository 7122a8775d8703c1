"""Makes all of format_2/: what format_1/ holds, and what format 2 added. Once that is released, it is never made again.

Until then: `python -m tests.release.make_format_2 --replace`. It needs PostgreSQL.
The keys, tokens and secrets in it were made for it, and guard nothing else.
"""

from pathlib import Path

from substrate import connect
from tests.release.make_format_1 import make_folder

FOLDER = Path(__file__).with_name("format_2")
LONG_BODY = {"output": "A line that is said again and again, é 雪.\n" * 100}
UPDATE = {"merge": {"checks": {"qa": "passed"}}, "increment": {"tries": 1}, "append": {"notes": ["seen"]}}


async def write_what_is_new(store, scratch):
    await store.observe("card/1", {"checks": {"legal": "open"}, "tries": 1, "text": "京都の東側"}, body=LONG_BODY)
    await store.observe("card/1", **UPDATE, idempotency_key="update")
    async with connect(scratch / "peer.db") as peer:
        await peer.observe("card/2", {"tries": 5, "checks": {"qa": "failed"}}, body=LONG_BODY)
        await store.observe("card/2", {"tries": 7})
        await store.accept((await peer.replicas()).items)
    await store.create_index("card", "checks.qa")
    await store.observe("card/3", {"checks": {"qa": "passed"}}, body=LONG_BODY)
    await store.erase("card/3", scrub=False)
    await store.search("京都")


if __name__ == "__main__":
    make_folder(FOLDER, write_what_is_new)
