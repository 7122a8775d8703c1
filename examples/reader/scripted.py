"""A stand-in for the model, for trying the reader without an API key. It is a script, and understands nothing.

It lists the folder, reads as many files as the first number in the request, and builds the report from what the
tools returned. Each request is logged on standard output.
"""

import re
import signal
from contextlib import suppress

import click

from harness.testing import ScriptedModel, call, reply, say

USUAL_FILES = 10
MOST_FILES = 50  # which keeps a run inside the agent's limit on turns


def next_step(messages):
    results = [block for message in messages for block in blocks(message) if block["type"] == "tool_result"]
    if not results:
        return call("list_files")
    if results[0].get("is_error"):
        return say(f"This scripted model could not list the folder: {text(results[0])}")
    number = re.search(r"\b\d{1,9}\b", text(messages[0]))
    listed = [line for line in text(results[0]).splitlines() if not re.fullmatch(r"\[.*\]", line)]
    paths = listed[: min(int(number[0]) if number else USUAL_FILES, MOST_FILES)]
    readings = results[1:]
    if len(readings) < len(paths):
        return call("read_file", path=paths[len(readings)])
    if len(readings) == len(paths):
        return call("write_report", markdown=report(paths, readings))
    return say(f"{text(results[-1])} It was put together by a script, not a model. Files read: {len(paths)}.")


def report(paths, readings):
    lines = ["# Report", "", "Put together by a scripted model: the opening line of each file that was read.", ""]
    for path, reading in zip(paths, readings, strict=True):
        opening = next((line for line in text(reading).splitlines() if re.search(r"\w", line)), "")
        summary = "Could not be read." if reading.get("is_error") else opening.strip("\"'#/* \t")[:200]
        lines.append(f"- {code(path)}: {code(summary or '[Blank.]')}")
    return "\n".join(lines) + "\n"


def code(words):
    """As a code span, so that a file's text cannot become markup."""
    return "`" + words.replace("`", "'") + "`"


def blocks(holder):
    content = holder.get("content", "")
    return [say(content)] if isinstance(content, str) else content


def text(holder):
    return "".join(block.get("text", "") for block in blocks(holder))


@click.command(help=__doc__)
@click.option("--port", type=click.IntRange(0, 65535), default=8790, show_default=True)
@click.option("--stall", type=int, metavar="TURN", help="Hang on the first request for this turn: time for a kill.")
def main(port, stall):
    def answer(request):
        nonlocal stall
        turn = 1 + sum(message["role"] == "assistant" for message in request["messages"])
        stalled = turn == stall
        if stalled:
            stall = None
        click.echo(f"asked for turn {turn}{', stalling' if stalled else ''}")
        return reply(next_step(request["messages"]), delay_seconds=3600 if stalled else 0)

    try:
        with ScriptedModel(answer).serve(port=port, record=False) as server, suppress(KeyboardInterrupt):
            click.echo("This is a scripted model, not a real one. To use it:")
            click.echo("  export " + " ".join(f"{name}={value}" for name, value in server.env.items()))
            signal.pause()
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


if __name__ == "__main__":
    main()
