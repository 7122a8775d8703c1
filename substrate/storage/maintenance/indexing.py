from substrate.model.records import Index
from substrate.storage.engine import Engine


async def create(engine: Engine, type: str, field: str) -> Index:
    raise NotImplementedError


async def drop(engine: Engine, type: str, field: str) -> None:
    raise NotImplementedError
