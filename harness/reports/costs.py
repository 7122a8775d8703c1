"""How a cost is written wherever a person reads one."""

from harness.providers.model import Json
from harness.providers.prices import dollars


def cost_text(spend: Json) -> str:
    """For anything that has `microdollars`, and perhaps `unconfirmed_microdollars`."""
    total, unconfirmed = dollars(spend.get("microdollars")), spend.get("unconfirmed_microdollars")
    return f"{total} ({dollars(unconfirmed)} unconfirmed)" if unconfirmed else total
