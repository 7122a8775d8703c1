"""Listed prices come from genai-prices, or from the user's file, and only for a model's own name."""

import math
import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price

from harness import Price
from harness.providers.prices import cost, listed_price
from substrate import Invalid

# The models that format 1's release had prices for.
RELEASED = [f"claude-{name}" for name in ("fable-5-2", "opus-5-6", "opus-5-5", "sonnet-5-6", "sonnet-5-5")]
RELEASED += ["claude-haiku-5-5", "claude-haiku-4-5"]


def ours_and_theirs(model, prompt):
    """Microdollars for a call with every kind of token."""
    usage = {
        "input_tokens": prompt - 7000,
        "output_tokens": 500,
        "cache_read_input_tokens": 4000,
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    theirs = Usage(
        input_tokens=prompt,
        output_tokens=500,
        cache_read_tokens=4000,
        cache_write_tokens=3000,
        cache_write_1h_tokens=1000,
    )
    billed = calc_price(theirs, model, provider_id="anthropic").total_price
    return cost(listed_price(model), usage), math.ceil(billed * 10**6)


@pytest.mark.parametrize("model", [*RELEASED, "claude-opus-4-6", "claude-sonnet-4", "claude-3-opus"])
def test_a_listed_model_costs_what_the_library_says_on_both_sides_of_a_tier(model):
    for prompt in (7000, 100_000, 100_001, 200_000, 200_001):
        ours, theirs = ours_and_theirs(model, prompt)
        assert ours == theirs > 0
    assert listed_price(f"{model}-20261001") == listed_price(model)


def test_rates_that_rise_unequally_are_never_undercharged():
    ours, theirs = ours_and_theirs("claude-sonnet-4-5", 200_000)
    assert ours == theirs
    ours, theirs = ours_and_theirs("claude-sonnet-4-5", 200_001)
    assert theirs < ours < theirs * 4 / 3


@pytest.mark.parametrize("model", ["claude-haiku-4-5-turbo", "claude-haiku-4-50", "my-claude-v2", "claude", "gpt-4o"])
def test_a_similar_name_has_no_price(model):
    assert listed_price(model) is None


def test_the_users_file_comes_first_and_a_bad_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBSTRATE_PRICES", str(path := tmp_path / "prices.toml"))
    with pytest.raises(Invalid, match="Check SUBSTRATE_PRICES"):
        listed_price("claude-haiku-4-5")
    path.write_text("[claude-haiku-4-5]\ninput = 7\noutput = 9\n[odd]\ninput = 1\n", encoding="utf-16")
    assert listed_price("claude-haiku-4-5-20251001") == Price(input=7, output=9)
    assert listed_price("claude-sonnet-5-6").output == 10
    with pytest.raises(Invalid, match="needs input and output"):
        listed_price("odd")


def test_importing_the_harness_does_not_load_the_price_list():
    subprocess.run([sys.executable, "-c", "import sys, harness; sys.exit('genai_prices' in sys.modules)"], check=True)
