from harness import Agent, Limits, Runs
from harness.testing import ScriptedModel
from substrate.cli.kit import paged


def agent(*tools, prompt="Be brief.", **limits):
    return Agent(name="clerk", model="claude-sonnet-5-6", prompt=prompt, tools=tools, limits=Limits(**limits))


def scripted(store, tools, *script, lease_seconds=None, **limits):
    return Runs(store, [agent(*tools, **limits)], model=ScriptedModel(*script), lease_seconds=lease_seconds)


async def history(store, id="r"):
    return [each async for each in paged(store.history, f"run/{id}")]


async def bodies(store, kind, id="r"):
    return [each.body for each in await history(store, id) if each.kind == kind]


async def fields(store, id="r"):
    page = await store.list("run")
    return next((each.fields for each in page.items if each.entity == f"run/{id}"), {})


class Crash(BaseException):
    pass


class Doomed:
    """A store whose process dies just before, or just after, its nth commit under a lease."""

    def __init__(self, store, commit, after):
        self._store, self._left, self._after = store, commit, after

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def write_all(self, writes):
        return await (self.commit if "idempotency_key" in writes[0] else self._store.write_all)(writes)

    async def commit(self, writes):
        self._left -= 1
        if self._left > 0:
            return await self._store.write_all(writes)
        if self._after:
            await self._store.write_all(writes)
        raise Crash
