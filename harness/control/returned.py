"""What the lost store did to a run after the backup, if a peer has brought that back. It is shown, never replayed."""

from harness.record.status import Run
from harness.runlog import own_history
from harness.runlog.journal import read_setup
from substrate import Store


async def effects(store: Store, run: Run) -> list[str]:
    """The tool of each call that was more than a read, and is known to have been started in the lost stretch."""
    earlier, kinds = (await store.info()).earlier_origins, (await read_setup(store, run.entity)).effects
    tools: dict[str, str] = {}
    started: dict[str, str] = {}
    async for each in own_history.everything(store, run.entity):
        returned = each.writer.origin in earlier
        if each.kind == "model_turn" and (returned or each.writer.origin is None):
            tools |= {block["id"]: block["name"] for block in each.body["content"] if block["type"] == "tool_use"}
        if returned and each.entity == run.entity:
            started |= {id: tools[id] for id in each.fields.get("in_flight", ()) if id in tools}
    return [tool for tool in started.values() if kinds.get(tool, "read") != "read"]
