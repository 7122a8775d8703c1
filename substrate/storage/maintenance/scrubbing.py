from substrate.model.records import Scrub
from substrate.storage.engine import Engine


async def scrub(engine: Engine) -> Scrub:
    raise NotImplementedError
