"""A consumer's subscription. Its URL names the consumer, so a restart finds and replaces the one left behind."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from consumers.kit.listener import Inbox
from consumers.kit.retries import logger, patiently
from substrate import NotFound, Store, Unavailable
from substrate.paging import every

CHECK_SECONDS = 1.0
RENEW_SECONDS = 30.0
_CHECKS_BEFORE_GIVING_UP = 10
_MAX_BATCH = 100


class OwnSubscription:
    def __init__(
        self, store: Store, consumer: str, inbox: Inbox, url: str, types: Sequence[str] | None, entity: str | None
    ) -> None:
        self._store, self._inbox, self._types, self._entity = store, inbox, types, entity
        self._mark = f"substrate_consumer={quote(consumer, safe='')}"
        self._url = f"{url}{'&' if '?' in url else '?'}{self._mark}"
        self._id = ""

    async def open(self) -> None:
        self._inbox.expect(None)
        await self.close()
        # Starting one position back has the latest event delivered at once, which proves the path.
        after = max(0, (await self._store.info()).position - 1)
        made = await self._store.subscribe(
            self._url, types=self._types, entity=self._entity, after=after, max_batch=_MAX_BATCH
        )
        self._id = made.id
        self._inbox.expect(made.secret)

    async def close(self) -> None:
        """Remove every subscription made under this consumer's name."""
        async for subscription in every(self._store.subscriptions):
            if subscription.url.endswith((f"?{self._mark}", f"&{self._mark}")):
                with suppress(NotFound):
                    await self._store.unsubscribe(subscription.id)

    async def watch(self) -> None:
        """Subscribe again if the subscription is removed. Raise if events are due and none has ever arrived."""
        overdue = 0
        while True:
            await asyncio.sleep(RENEW_SECONDS if self._inbox.reached else CHECK_SECONDS)
            try:
                state = await self._store.subscription(self._id)
                overdue = overdue + 1 if state.lag or state.failed else 0
                if overdue < _CHECKS_BEFORE_GIVING_UP or self._inbox.reached:
                    continue
                fault = await self._fault()
            except NotFound:
                logger.warning("The subscription %s was removed. Subscribing again.", self._id)
                await patiently(self.open)
            except Unavailable:
                overdue = 0
            else:
                raise fault

    async def _fault(self) -> Unavailable:
        attempts = (await self._store.deliveries(self._id, limit=1)).items
        if not attempts:
            return Unavailable(
                f"No webhook has reached {self._url}, though events are waiting. Only `substrate serve` delivers them:"
                " start it on this store, or call run() without listen."
            )
        return Unavailable(
            f"The server's webhooks do not reach this consumer at {self._url}. {attempts[0].error or ''}"
            " Pass url= with an address that the server can reach, or call run() without listen."
        )
