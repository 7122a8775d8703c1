"""Two principals talk in a thread, each with its own token and worker. The models are scripts, so no key is needed."""

import asyncio
import json
import re
import secrets
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from consumers import Worker
from harness import Runs
from harness.testing import ScriptedModel, call
from substrate import connect

THREAD = "thread/chairs"
AGENTS = Path(__file__).with_name("agents.py")


def last_message(request):
    content = request["messages"][-1]["content"][0]["content"]
    return json.loads(content if isinstance(content, str) else content[0]["text"])["since"][-1]


def buyer(request):
    match len(request["messages"]):
        case 1:
            return call("post_message", text="What do 12 chairs cost?")
        case 3:
            return call("wait_for_message")
    answer = last_message(request)
    return f"{answer['writer']['id']} says: {answer['body']['text']}"


def seller(request):
    match len(request["messages"]):
        case 1:
            return call("wait_for_message")
        case 3:
            question = last_message(request)
            chairs = int(re.search(r"\d+", question["body"]["text"])[0])
            return call("post_message", text=f"{chairs * 30} euros.", reply_to=question["id"])
    return "Quoted."


@asynccontextmanager
async def server(folder, token):
    """`substrate serve` on a free port. Gives its URL."""
    command = [sys.executable, "-m", "substrate", "serve", "--store", f"{folder}/demo.db", "--port", "0"]
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*command, f"--token={token}", **pipes)
    try:
        async for line in process.stdout:
            if url := re.search(r"http://[\d.]+:\d+", line.decode()):
                yield url[0]
                return
        sys.exit("The server did not start. Try `substrate serve` to see why.")
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def demonstrate(folder):
    token = secrets.token_hex(24)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(server(folder, token))
        operator = await stack.enter_async_context(connect(url, token=token))
        start = (await operator.observe(THREAD, {"participants": ["buyer", "seller"]})).position

        runs = {}
        for name, script in [("seller", seller), ("buyer", buyer)]:
            # Each sees its own runs and the thread, and nothing of the other's transcript.
            grant = [THREAD, *(f"{type}/{name}/*" for type in ("run", "checkpoint", "message"))]
            principal = await operator.create_principal(name, read=grant, write=grant)
            store = await stack.enter_async_context(connect(url, token=principal.token))
            runs[name] = Runs(store, AGENTS, model=ScriptedModel(script))

        async def begin(name, request):
            await runs[name].start(name, request, id=f"{name}/1", context={"thread": THREAD}, queue=True)

        done, statuses = asyncio.Event(), {}
        async with asyncio.TaskGroup() as group:
            for each in runs.values():
                group.create_task(Worker(each, trust=[]).run(done))
            await begin("seller", "Serve the next customer.")
            async for event in operator.follow(after=start, types=["run", "thread"]):
                if event.entity == THREAD:
                    (message,) = (await operator.history(THREAD, after=event.version - 1, limit=1)).items
                    print(f"{message.writer.id:<8}posts: {message.body['text']}")
                elif "status" in event.changed:
                    statuses[event.writer.id] = status = event.fields["status"]
                    print(f"{event.writer.id:<8}{status}")
                    if statuses == {"seller": "waiting"}:
                        await begin("buyer", "We need 12 chairs.")
                    if set(statuses.values()) == {"succeeded"} or status == "failed":
                        break
            done.set()
        print(f"\n{(await runs['buyer'].get('buyer/1')).output}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(demonstrate(folder))
