"""A bare Starlette server, on the same uvicorn, uvloop and httptools as ours: an echo, and a webhook receiver."""

import sys
import time

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

tallies: dict[str, dict[str, float]] = {}


async def echo(request: Request) -> Response:
    return JSONResponse(await request.json(), status_code=201)


async def receive(request: Request) -> Response:
    """Count events. The clock starts at the first request, so its events are not among the `timed`."""
    events, now = (await request.body()).count(b'"specversion"'), time.perf_counter()
    if tally := tallies.get(name := request.path_params["name"]):
        tally.update(events=tally["events"] + events, timed=tally["timed"] + events, last=now)
    else:
        tallies[name] = {"events": events, "timed": 0, "first": now, "last": now}
    return Response(status_code=204)


async def report(request: Request) -> Response:
    return JSONResponse(tallies.get(request.path_params["name"], {"events": 0}))


app = Starlette(
    routes=[
        Route("/v1/observations", echo, methods=["POST"]),
        Route("/hooks/{name}", receive, methods=["POST"]),
        Route("/tallies/{name}", report),
    ]
)

if __name__ == "__main__":
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=120,
        log_level="warning",
    )
