"""An MCP server over stdio that counts its calls. It does without the SDK, so it starts at once."""

import json
import os
import sys

count = 0
with open("pids", "a") as file:
    print(os.getpid(), file=file)
for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params") or {}
    then = (given.get("arguments") or {}).get("then")
    if "id" not in request or then == "stay silent":
        continue
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "counter", "version": "1"}}
            answer = {"result": {"protocolVersion": given["protocolVersion"], **about}}
        case "tools/list":
            schema = {"oneOf": [{"properties": {"then": {"type": "string"}}}]}
            answer = {"result": {"tools": [{"name": "count", "inputSchema": schema}]}}
        case "tools/call":
            count += 1
            answer = {"result": {"content": [{"type": "text", "text": str(count)}]}}
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    if then == "exit":
        break
