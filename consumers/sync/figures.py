"""A running sync's figures, for Prometheus. One that is not known yet is left out, never given as 0."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from consumers.sync.session import Sync

_FIGURES = [
    (CounterMetricFamily, "observations", "accepted", "Observations that were new to the other side."),
    (CounterMetricFamily, "duplicates", "duplicates", "Observations that the other side had already."),
    (GaugeMetricFamily, "lag", "lag", "Positions of the source's log still to be carried, when last seen."),
    (GaugeMetricFamily, "last_success_timestamp_seconds", "last_success", "When both sides last took part."),
]


class Figures(Collector):
    def __init__(self, sync: Sync) -> None:
        self._sync = sync

    def collect(self) -> Iterator[Metric]:
        for kind, name, member, text in _FIGURES:
            family = kind(f"substrate_sync_{name}", text, labels=["direction"])
            for way, tally in self._sync.tallies.items():
                if (value := getattr(tally, member)) is not None:
                    family.add_metric([way], value)
            yield family
