async def perform(name, store, given):
    return {"items": []}
