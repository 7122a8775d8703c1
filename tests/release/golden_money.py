"""Where today's handling of money differs from the release's on purpose. All else in a recording must be the same."""

import copy
import re

_SHOWN = re.compile(r" \(\$[\d.,]+ unconfirmed\)")
_AS_JSON = re.compile(r'"unconfirmed_microdollars": ?("[^"]*"|\w+), ?|, ?"unconfirmed_microdollars": ?("[^"]*"|\w+)')


def without_money_changes(released, today):
    released, today = copy.deepcopy(released), _without_unconfirmed(today)
    for line in (*released["log"], *today["log"]):
        # The store now bounds an increment, where the release expected the spend that it had read.
        if line["entity"].startswith("budget/") and line["kind"]:
            del line["expect"]
    return released, today


def _without_unconfirmed(value):
    """The release did not tell reservations and estimates from reported usage."""
    if isinstance(value, dict):
        return {name: _without_unconfirmed(each) for name, each in value.items() if name != "unconfirmed_microdollars"}
    if isinstance(value, list):
        return list(map(_without_unconfirmed, value))
    return _AS_JSON.sub("", _SHOWN.sub("", value)) if isinstance(value, str) else value
