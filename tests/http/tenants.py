ALL = {"read": ["*"], "write": ["*"]}
MCP = {"Accept": "application/json, text/event-stream"}


def heavy_requests(cast):
    return sum(count for (_, kind), count in cast.server.api.holdings._held.items() if kind == "heavy_requests")
