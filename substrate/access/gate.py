"""From a request's credential to the store as that caller may use it. This is the only place that reads one."""

import hmac
from functools import partial

from starlette.types import Scope

from substrate import registry
from substrate.access import signatures
from substrate.access.callers import NEEDS_TOKEN, Caller, Guest, Listener, Member
from substrate.access.guarded import GuardedStore, Shared
from substrate.access.options import Access
from substrate.access.quotas import Holdings
from substrate.access.rates import RateLimit
from substrate.errors import Unauthorized
from substrate.local import LocalStore
from substrate.model import times
from substrate.model.principals import OPERATOR, Principal
from substrate.model.records import Writer
from substrate.storage.clock import now_ms
from substrate.storage.database import Sql
from substrate.storage.tables import credentials
from substrate.store import Store

_KNOWN_TOKENS = 10_000
_NOT_ACCEPTED = (
    "The token is not accepted: it is wrong or revoked. Use a principal's, the one given to `substrate serve`, "
    "or else the one in the .token file beside its database."
)


class Gate:
    def __init__(self, store: LocalStore, token: str, access: Access) -> None:
        self._store, self._token, self._public_url = store, token.encode(), access.public_url
        self.holdings = Holdings(store)
        self._shared = Shared(store, access.addresses, RateLimit(access.guest_writes, "writes"), self.holdings)
        self._guest_requests = RateLimit(access.guest_requests, "requests")
        self._operator = store.acting_as(Writer(id=OPERATOR, tier="token"))
        self._known: dict[bytes, GuardedStore] = {}

    async def by_header(self, authorization: bytes, address: str, writing: bool) -> Store:
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized(NEEDS_TOKEN)
        if hmac.compare_digest(token.strip(), self._token):
            return self._operator
        digest = credentials.digest(token.strip())
        # A write's caller is checked again in its transaction, so a token seen before need not be looked up here.
        if writing and digest in self._known:
            return self._known[digest]
        try:
            caller = await self._store.engine.peek(partial(_holder, digest=digest, address=address))
        except Unauthorized:
            self._known.pop(digest, None)
            raise
        store = GuardedStore(self._shared, caller)
        if isinstance(caller, Guest):
            self._guest_requests.spend(address)
        elif writing:
            if len(self._known) >= _KNOWN_TOKENS:
                del self._known[next(iter(self._known))]
            self._known[digest] = store
        return store

    async def by_query(self, token: str) -> Store:
        """URLs end up in logs and histories, so only a stream token is taken from one."""

        def listener(sql: Sql) -> Caller:
            digest = credentials.digest(token.encode())
            if not (found := credentials.find(sql, digest)) or found.kind != "stream":
                raise Unauthorized("A query takes a stream token and no other. Get one from POST /v1/stream-tokens.")
            return _holder(sql, digest, "")

        return GuardedStore(self._shared, await self._store.engine.peek(listener))

    async def by_signature(self, scope: Scope, body: bytes) -> Store:
        found: dict[str, Principal] = {}

        async def find_key(id: str) -> str | None:
            principal = await self._store.engine.peek(partial(registry.principal, id=id))
            if not principal or principal.revoked:
                return None
            if principal.expires_at and times.to_ms(principal.expires_at) <= now_ms():
                return None
            found[id] = principal
            return principal.public_key

        id, proof = await signatures.verify_request(scope, body, find_key, self._store.engine, self._public_url)
        return GuardedStore(self._shared, Member(found[id], "signed" if proof else "token"), proof)

    async def as_guest(self, address: str) -> Store:
        store = GuardedStore(self._shared, Guest(address))
        await store.check()
        self._guest_requests.spend(address)
        return store


def _holder(sql: Sql, digest: bytes, address: str) -> Caller:
    if not (found := credentials.find(sql, digest)):
        raise Unauthorized(_NOT_ACCEPTED)
    caller: Caller
    if found.kind == "guest":
        caller = Guest(address, found.subject)
    elif found.kind == "stream" and found.subject == OPERATOR:
        caller = Listener(None, found.expires_at or 0)
    elif principal := registry.principal(sql, found.subject):
        caller = Member(principal) if found.kind == "principal" else Listener(Member(principal), found.expires_at or 0)
    else:
        raise Unauthorized(_NOT_ACCEPTED)
    caller.sight(sql)
    return caller
