"""What of a reply goes back to the model. The API can send blocks that it would refuse in a request."""

from harness.providers.model import Json


def is_blank(block: Json) -> bool:
    return block.get("type") == "text" and not block["text"].strip()


def sendable(content: list[Json], stop_reason: str) -> list[Json]:
    """Every block, unchanged and in order, except those that are bound to be refused."""
    calls = {block["id"]: place for place, block in enumerate(content) if block["type"] == "tool_use"}

    def is_refused(place: int, block: Json) -> bool:
        if block["type"] == "tool_use":
            return calls[block["id"]] != place  # of calls that share an id, only the last gets a result
        if block["type"] == "thinking":
            return stop_reason == "max_tokens" and not block.get("signature")  # it was cut before it was signed
        return is_blank(block)

    return [block for place, block in enumerate(content) if not is_refused(place, block)]
