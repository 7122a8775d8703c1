"""What stands in for the model. It understands nothing: it takes four fixed steps, with the tools' results."""

from typing import Any

from harness.testing import call, reply, say

REQUEST = "Invoice December."
DISCOUNT = "Take 10% off."


def answer(request: dict[str, Any]) -> Any:
    contents = [message["content"] for message in request["messages"]]
    blocks = [block for content in contents for block in _blocks(content)]
    results = [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]
    if not results:
        return reply("I will look up the hours.", call("hours_worked", month="December"))
    if len(results) == 1:
        return reply(f"That is {results[0]} hours. I will book them.", call("book_hours", hours=int(results[0])))
    if len(results) == 2:
        rate = 90 if DISCOUNT in _text(blocks) else 100
        return reply(f"I will invoice them at ${rate} an hour.", call("send_invoice", dollars=rate * int(results[0])))
    return say(f"{results[-1]} (A script wrote this, not a model.)")


def _blocks(content: Any) -> Any:
    return [say(content)] if isinstance(content, str) else content


def _text(content: Any) -> str:
    return "".join(block.get("text", "") for block in _blocks(content))
