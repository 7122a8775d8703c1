from contextlib import asynccontextmanager
from dataclasses import dataclass

from substrate.http.app import Api
from substrate.http.server import listen, running, url_of
from substrate.local import LocalStore
from tests.support.processes import TOKEN


@dataclass
class Serving:
    url: str
    port: int
    store: LocalStore
    api: Api
    token: str = TOKEN

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}


@asynccontextmanager
async def serving(database, *, limits=None, port=0, access=None):
    """The real server, webhook delivery included, on a loopback socket inside the running loop."""
    with listen("127.0.0.1", port) as listener:
        async with LocalStore.at(str(database), limits=limits) as store, running(store, listener, TOKEN, access) as api:
            yield Serving(url_of(listener), listener.getsockname()[1], store, api)
