"""Messages for a run. They are observations on `message/<run id>`, so sending them needs no right to the run."""

import contextlib

from harness.providers.model import Json
from substrate import Conflict, Gone, Invalid, NotFound, Observation, Store

MAX_MESSAGE_CHARACTERS = 1_000_000


def message_write(id: str, text: str, idempotency_key: str | None = None) -> Json:
    if not _is_message(text):
        raise Invalid(f"A message must be text of 1 to {MAX_MESSAGE_CHARACTERS:,} characters, and not only spaces.")
    fields, body = {"unread": True}, {"text": text}
    return {
        "entity": f"message/{id}",
        "kind": "sent",
        "fields": fields,
        "body": body,
        "idempotency_key": idempotency_key,
    }


async def unread(store: Store, id: str, after: int | None) -> list[Observation]:
    """The next few messages after a version. Anything else written there, or written elsewhere, is passed over."""
    found: list[Observation] = []
    with contextlib.suppress(NotFound):
        # This is asked before every turn and there is seldom anything, which the snapshot tells more cheaply.
        with contextlib.suppress(Gone):
            if (await store.get(f"message/{id}")).version == after:
                return []
        while after is not None and not found:
            page = await store.history(f"message/{id}", after=after, limit=10)
            after = page.next
            found = [
                each
                for each in page.items
                if each.writer.origin is None and isinstance(each.body, dict) and _is_message(each.body.get("text"))
            ]
    return found


async def mark_read(store: Store, id: str, version: int) -> None:
    """The flag only helps a worker that starts later to find runs with mail, so failing to clear it is harmless."""
    with contextlib.suppress(Conflict):
        await store.observe(f"message/{id}", {"unread": False}, kind="read", expect={"version": version})


def _is_message(text: object) -> bool:
    return isinstance(text, str) and bool(text.strip()) and len(text) <= MAX_MESSAGE_CHARACTERS
