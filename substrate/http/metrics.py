"""`/metrics`, for Prometheus. Counts of work are this node's; lags are the store's, and the same on every node."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from substrate.storage.engine import Engine
from substrate.storage.reads import backlog
from substrate.storage.tables import erasure

EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, engine: Engine, waits: Sized) -> None:
        self._engine = engine
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._writes = Counter("substrate_writes", "Observations that this node committed.", registry=registry)
        self._commits = Histogram(
            "substrate_commit_seconds",
            "A group's wait for the lock, work and sync.",
            buckets=_COMMIT_BUCKETS,
            registry=registry,
        )
        streams = Gauge("substrate_open_streams", "Streams and waits that this node holds open.", registry=registry)
        streams.set_function(lambda: len(waits))
        self._unscrubbed = Gauge(
            "substrate_unscrubbed_erasures", "Erased entities awaiting a scrub.", registry=registry
        )
        engine.groups.on_commit = self._committed

    async def render(self) -> bytes:
        self._unscrubbed.set((await self._engine.read(erasure.pending)).entities)
        return generate_latest(self._registry) + generate_latest(_Lags(await self._engine.read(backlog.read)))

    def _committed(self, observations: int, seconds: float) -> None:
        self._writes.inc(observations)
        self._commits.observe(seconds)


@dataclass
class _Lags(Collector):
    found: backlog.Backlog

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("substrate_position", "The log's latest position.", self.found.position)
        lag = GaugeMetricFamily("substrate_subscription_lag", "Events awaiting their attempt.", labels=["subscription"])
        failed = CounterMetricFamily(
            "substrate_failed_deliveries", "Events whose attempt failed.", labels=["subscription"]
        )
        missed = GaugeMetricFamily(
            "substrate_subscription_first_missed",
            "The first position that failed and was not replayed, or 0.",
            labels=["subscription", "owner"],
        )
        for each in self.found.subscriptions:
            lag.add_metric([each.id], each.lag)
            failed.add_metric([each.id], each.failed)
            missed.add_metric([each.id, str(each.owner)], each.first_missed or 0)
        consumers = GaugeMetricFamily("substrate_consumer_lag", "Observations past a cursor.", labels=["owner", "name"])
        for owner, name, behind in self.found.cursors:
            consumers.add_metric([owner, name], behind)
        yield from (lag, failed, missed, consumers)
