"""`substrate mcp`. Standard output carries the protocol and nothing else."""

import click

from substrate.cli import kit
from substrate.store import Store


@click.command(
    epilog=kit.examples(
        "claude mcp add substrate -- substrate mcp --store ~/substrate.db --writer claude",
        "substrate mcp --store http://127.0.0.1:7411    # with SUBSTRATE_TOKEN set",
    )
)
@kit.with_store(create=True)
async def mcp(store: Store) -> None:
    """Serve the store to an MCP client, on standard input and output."""
    from substrate.mcp.transports import serve_stdio  # slow, and `--help` does without it

    kit.setup_logging()
    await store.info()  # a wrong address or token fails here, where the client shows it, and not at each call
    await kit.until_stopped(serve_stdio(store))
