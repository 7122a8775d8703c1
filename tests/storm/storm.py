"""One storm. The seed fixes the writers' choices and the faults' order and lengths, but not the timing."""

import asyncio
import random

from tests.storm.faults import DECKS, strike
from tests.storm.stage import CONSUMERS, WRITERS, Stage

AT_ONCE = 4
LEAST_WRITES = 400  # enough for every op to meet every other, however few the faults
SECONDS_A_ROUND = 280  # a bound, far above what a round takes


async def storm(folder, seed, *, rounds=1, database="sqlite", deck=None, mutants=(), outage_seconds=0):
    """Deal every fault of the deck once a round, and leave the ledgers and databases in `folder`."""
    chance, deck = random.Random(seed), DECKS[database] if deck is None else deck
    plan = [(*fault, chance.uniform(0.2, 1.0)) for _ in range(rounds) for fault in chance.sample(deck, len(deck))]
    stage = Stage(folder, seed, database, mutants, outage_seconds)
    async with asyncio.timeout(SECONDS_A_ROUND * rounds + outage_seconds), stage.set():
        stage.ledger.note("plan", seed=seed, faults=plan)
        async with asyncio.TaskGroup() as group:
            supervising = group.create_task(stage.supervise(rounds))
            await _blow(stage, plan)
            await stage.until(lambda: len(stage.ledgers.lines("writer-*", "acknowledged")) >= LEAST_WRITES)
            await stage.settle()
            supervising.cancel()


async def _blow(stage, plan):
    # A run makes two calls. The tight budget covers half of what its runs want, so they race for the end of it.
    await stage.open_budget("tight", calls=len(plan) + 4)
    for budget in ("ample", "poison"):
        await stage.open_budget(budget, calls=10**6)
    for budget in ("ample", "tight") * 4:
        await stage.queue_run(budget)
    for name in (*WRITERS, *CONSUMERS):
        await stage.at_work(name)
    remaining = iter(plan)

    async def deal(group):
        for fault in remaining:
            for budget in ("ample", "tight"):
                group.create_task(stage.queue_run(budget))
            await strike(stage, *fault)

    async with asyncio.TaskGroup() as group:
        for _ in range(AT_ONCE):
            group.create_task(deal(group))
