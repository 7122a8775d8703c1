import asyncio
import os
import shutil
import subprocess
from contextlib import ExitStack, asynccontextmanager

import psycopg
import pytest

from substrate import Incompatible, connect
from tests.support.postgres import PASSWORD, sql
from tests.support.processes import free_port
from tests.support.waiting import take, until

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

pytestmark = pytest.mark.skipif(
    not PGBOUNCER and not os.environ.get("REQUIRE_POSTGRES"), reason="PgBouncer is not installed."
)


@asynccontextmanager
async def pooled(cluster, url, **settings):
    """The URL of the same database through a PgBouncer of its own."""
    port, users, config = free_port(), cluster.folder / "users", cluster.folder / "pgbouncer.ini"
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": users}
    users.write_text(f'"tests" "{PASSWORD}"\n')
    lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
    config.write_text(f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n[pgbouncer]\n{lines}")
    through = url.replace(f":{cluster.port}/", f":{port}/")

    def answers():
        assert process.poll() is None
        try:
            psycopg.connect(through).close()
        except psycopg.OperationalError:
            return False
        return True

    not_as_root = ["--user", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([PGBOUNCER, *not_as_root, config]) as process:
        try:
            await until(answers)
            yield through
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("mode", "servers", "rotating"),
    [("transaction", 1, 0), ("transaction", 3, 0), ("transaction", 2, 1), ("transaction", 3, 1), ("statement", 1, 0)],
)
async def test_a_pooler_that_shares_connections_is_refused_by_name_and_its_pool_left_clean(
    postgres, postgres_server, mode, servers, rotating
):
    settings = {"pool_mode": mode, "default_pool_size": servers, "server_round_robin": rotating}
    async with pooled(postgres_server, postgres, **settings) as url:
        with ExitStack() as clients:  # Each open transaction makes the pool connect once more.
            for _ in range(servers if servers > 1 else 0):
                clients.enter_context(psycopg.connect(url)).execute("SELECT 1")

        for _ in range(3):
            with pytest.raises(Incompatible, match=r"transaction mode.*PgBouncer.*pool_mode = session") as refusal:
                await connect(url).__aenter__()

        assert PASSWORD not in str(refusal.value)
        with psycopg.connect(url, autocommit=True) as next_client:
            assert next_client.execute("SHOW enable_seqscan").fetchall() == [("on",)]
    assert sql(postgres, "SELECT to_regnamespace('substrate')") == [(None,)]


async def test_session_mode_works_also_on_connections_that_another_store_has_used(postgres, postgres_server):
    async with pooled(postgres_server, postgres, pool_mode="session", default_pool_size=40) as url:
        for round in range(2):
            async with connect(url) as a, connect(url) as b:
                follower = b.follow(after=(await b.info()).position)
                for n in range(3):
                    await asyncio.gather(*(each.observe(f"n/{round}", {"n": n}) for each in (a, b)))
                    assert [(await each.get(f"n/{round}")).fields for each in (a, b)] == [{"n": n}] * 2
                assert len(await take(follower, 6)) == 6
                await follower.aclose()
                await a.erase(f"n/{round}")
                assert (await b.verify()).ok
