"""A LangGraph checkpointer on a Substrate store. It needs the `langgraph` extra."""

try:
    from consumers.langgraph.saver import SubstrateSaver
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("langgraph", "langchain_core", "ormsgpack"):
        raise
    raise ModuleNotFoundError(
        "SubstrateSaver needs LangGraph. Install Substrate with its `langgraph` extra.", name=error.name
    ) from error

__all__ = ["SubstrateSaver"]
