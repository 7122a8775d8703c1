"""Telling the cost of reported usage from reservations and estimates.

`unconfirmed_microdollars` is written with every change of `microdollars`. A worker of the first release does not keep
it, so wherever one wrote last it is worked out from the usage in the run's records.
"""

import contextlib

from harness.providers.prices import Price, cost
from harness.record.base import Record
from harness.record.fields import typed
from harness.record.kinds.conversation import Compacted, ModelFailed, ModelTurn
from harness.record.state import State
from substrate import Snapshot


def reported(price: Price | None, record: Record) -> int:
    """What the usage that the model reported in this record costs."""
    if price and isinstance(record, ModelTurn | ModelFailed | Compacted):
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # one written by hand must not break a list
            return cost(price, record.usage)
    return 0


def unconfirmed_after(state: State, record: Record) -> int:
    """For a record that sets `microdollars`, before it is applied."""
    confirmed = state.fields.microdollars - state.fields.unconfirmed_microdollars + reported(state.setup.price, record)
    return max(record.fields.microdollars - confirmed, 0)


def kept_unconfirmed(run: Snapshot) -> int | None:
    """None if the snapshot cannot tell."""
    fields, source = typed(run.fields), run.provenance.get
    if type(fields.microdollars) is not int or not fields.microdollars:
        return 0
    return fields.unconfirmed_microdollars if source("unconfirmed_microdollars") == source("microdollars") else None
