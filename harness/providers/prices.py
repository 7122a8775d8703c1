"""What a model call costs. Dollars a million tokens are microdollars a token, so sums stay whole numbers."""

import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.text import read_text
from substrate import Invalid

_TABLE = Path(__file__).with_name("prices.toml")
_DATED = re.compile(r"-\d{8}$")


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars a million tokens. A prompt past `long_prompt_tokens` multiplies the whole call's cost."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long_prompt_tokens: int | None = None
    long_prompt_factor: float = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            optional = value is None and name in ("cache_read", "cache_write", "long_prompt_tokens")
            if not optional and (type(value) not in (int, float) or not 0 <= value < math.inf):
                raise Invalid(f"A price's {name} is {value!r}. Give a number, 0 or more.")


def cost(price: Price, usage: Mapping[str, Any]) -> int:
    """In microdollars, rounded up."""
    fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    written, read = usage.get("cache_creation_input_tokens") or 0, usage.get("cache_read_input_tokens") or 0
    for_an_hour = min((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0, written)
    total = (
        fresh * price.input
        + (written - for_an_hour) * (1.25 * price.input if price.cache_write is None else price.cache_write)
        + for_an_hour * 2 * price.input
        + read * (0.1 * price.input if price.cache_read is None else price.cache_read)
        + output * price.output
    )
    if price.long_prompt_tokens is not None and fresh + written + read > price.long_prompt_tokens:
        total *= price.long_prompt_factor
    return math.ceil(round(float(total), 6))


def worst_cost(price: Price, input_tokens: int, output_tokens: int) -> int:
    """The most that a call can cost: nothing comes from the cache, and the reply is as long as it may be."""
    kinds = ("input_tokens", "cache_creation_input_tokens")
    return max(cost(price, {kind: input_tokens, "output_tokens": output_tokens}) for kind in kinds)


def dollars(microdollars: object) -> str:
    """Cents, and as many more digits as are needed: one turn often costs less than a cent."""
    if not isinstance(microdollars, int | float):
        return "?"
    exact = f"${microdollars / 1e6:,.6f}"
    return exact[:-4] + exact[-4:].rstrip("0")


def listed_price(model: str) -> Price | None:
    """From the file named by `SUBSTRATE_PRICES`, else from the table that ships with the harness."""
    for path in filter(None, (os.environ.get("SUBSTRATE_PRICES"), str(_TABLE))):
        try:
            table = tomllib.loads(read_text(Path(path)))
        except (OSError, ValueError) as error:
            raise Invalid(f"The prices in {path} cannot be read: {error}. Check SUBSTRATE_PRICES.") from None
        if (entry := table.get(model, table.get(_DATED.sub("", model)))) is not None:
            try:
                return Price(**entry)
            except (TypeError, Invalid) as error:
                raise Invalid(f"The price of {model} in {path} needs input and output, as numbers: {error}") from None
    return None
