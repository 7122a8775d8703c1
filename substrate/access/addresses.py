"""Where others than the operator may have webhooks sent: public addresses, and the networks that it allows."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from substrate.errors import Forbidden

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

RESOLVE_SECONDS = 5.0
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


async def resolve(host: str) -> list[str]:
    with suppress(ValueError):  # an address needs no look-up, which takes a thread
        return [str(ipaddress.ip_address(host))]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True)
class AddressGuard:
    allowed: tuple[Network, ...] = ()
    resolver: Callable[[str], Awaitable[list[str]]] = resolve

    async def pin(self, host: str) -> str:
        """The address to connect to. Connecting by name would let the name change its answer after this check."""
        try:
            async with asyncio.timeout(RESOLVE_SECONDS):
                found = [ipaddress.ip_address(each) for each in await self.resolver(host)]
        except (OSError, ValueError):
            found = []
        # One answer for both causes, so that nobody learns which private names exist.
        if not found or not all(map(self._permits, found)):
            raise Forbidden(
                "The URL's host is unknown, or has a loopback or private address. "
                "Use a public one, or ask the operator for `substrate serve --allow-webhooks-to NETWORK`."
            )
        return str(min(found, key=lambda address: address.version))

    def _permits(self, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
        if isinstance(address, ipaddress.IPv6Address):
            carried = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
            address = address.ipv4_mapped or address.sixtofour or carried or address
        if any(address in network for network in self.allowed):
            return True
        return address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_UNICAST)
