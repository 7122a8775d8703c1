"""What the writers ask for. Each write's `kind` is a mark of its own, by which the checker finds it in a log."""

import random
from contextlib import suppress

from substrate import NotFound, Unavailable

ITEMS, FIELDS = 8, 4
_WEIGHTS = {"observe": 8, "note": 4, "swap": 3, "delete": 1, "restore": 3, "hide": 1}
_WEIGHTS |= {"correct": 2, "unpin": 3, "link": 2, "unlink": 2, "fork": 2}


async def mixture(store, seed, label):
    """One to three steps in one array. All writers share the items, so they get in each other's way."""
    chance, writes = random.Random(f"{seed}/{label}"), []
    for index, step in enumerate(chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=chance.randint(1, 3))):
        writes += await _step(store, chance, step, f"{label}-{index}")
    return _marked(label, writes)


def claim(label, number):
    """Every writer wants each claim. The note comes first, so a loser's has to be taken back."""
    free = {"version": 0} if number % 2 else {"fields": {"owner": None}}
    take = {"entity": f"claim/{number}", "fields": {"owner": label}, "expect": free}
    return _marked(label, [{"entity": f"note/{label}", "fields": {"by": label}}, take])


async def _step(store, chance, step, label):
    item, note = f"item/{chance.randrange(ITEMS)}", f"note/{label}"
    field, other = (f"field{n}" for n in chance.sample(range(FIELDS), 2))
    value = {field: chance.randrange(1000)}
    edit = {"fields": {"by": label, **value}, "unset": [other] * (chance.random() < 0.3)}
    match step:
        case "observe":
            return [{"entity": item, **edit}]
        case "note":
            return [{"entity": note, **edit}]
        case "swap":
            return [{"entity": item, **edit, "expect": {"version": await _version(store, item)}}]
        case "hide":
            return [{"entity": note, **edit}, {"entity": note, "op": "delete"}]
        case "correct":
            return [{"entity": item, "op": step, "fields": value, "unset": edit["unset"]}]
        case "unpin":
            return [{"entity": item, "op": step, "unset": [field, other]}]
        case "link" | "unlink":
            return [{"entity": item, "op": step, "link": {"relation": "needs", "to": f"item/{chance.randrange(2)}"}}]
        case "fork":
            past, share, fork = chance.random() < 0.5, chance.random(), f"item/{label}"
            source = {"entity": item, **({"version": 1 + int(share * await _version(store, item))} if past else {})}
            return [{"entity": fork, "op": step, "from": source, "fields": value}, {"entity": fork, "unset": [other]}]
        case _:
            return [{"entity": item, "op": step}]


async def _version(store, entity):
    """As read just now, or else a guess."""
    with suppress(NotFound, Unavailable):
        return (await store.get(entity)).version
    return 0


def _marked(label, writes):
    usual = {"op": "observe", "fields": {}, "unset": []}
    return [
        {**usual, **each, "kind": f"{label}-{n}", "idempotency_key": f"{label}-{n}"} for n, each in enumerate(writes)
    ]
