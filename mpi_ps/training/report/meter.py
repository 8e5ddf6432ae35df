"""Rates, time left and each rank's share of the time, from what the ranks report after a span. It runs on rank 0."""

import statistics
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpi_ps.base.arrays import Array

STRAGGLER_FACTOR = 1.5  # Compute time per sample, against the median worker's.


class RankReport(NamedTuple):
    """Numbers alone, so that one small message holds it. The sums come first."""

    loss: float
    samples: float
    bytes_sent: float
    updates: float
    staleness: float  # Summed over the updates.
    most_stale: float
    span_seconds: float
    stop_rank: float  # Infinite unless this rank has a reason to stop.
    peak_memory: float
    # Totals since this job started training.
    seconds: float
    wait_seconds: float
    communication_seconds: float
    io_seconds: float


_SUMS = RankReport._fields.index("most_stale")


class Span(NamedTuple):
    """What every rank needs to know of all the reports, so that all decide alike."""

    loss: float
    samples: int
    bytes_sent: int
    clock: float  # Rank 0's.
    longest: float
    stop_rank: int | None


@dataclass
class _Totals:
    """Columns of the reports over some spans, each with a value for every rank."""

    sums: Array
    most_stale: float = 0
    seconds_before: Array | float = 0

    def staleness(self) -> dict[str, float] | None:
        *_, updates, staleness = self.sums.sum(axis=1).tolist()
        return {"mean": staleness / updates, "max": int(self.most_stale)} if updates else None

    def times(self, seconds: Array) -> Array:
        """Computing, waiting, communicating and saving."""
        whole, *others = seconds - self.seconds_before
        return np.array([np.maximum(0, whole - sum(others)), *others])

    def costs(self, seconds: Array) -> Array:
        """Seconds of computing for a sample; 0 for a rank that had none."""
        samples = self.sums[1]
        return self.times(seconds)[0] / np.maximum(samples, 1) * (samples > 0)


class Meter:
    def __init__(self, hosts: list[str], step: int, total_steps: int, unit: str, units_per_step: float) -> None:
        self.hosts, self.first_step, self.total_steps = hosts, step, total_steps
        self.unit, self.units_per_step = unit, units_per_step
        self.job, self.unrecorded = (_Totals(np.zeros((_SUMS, len(hosts)))) for _ in range(2))
        self.seconds, self.peaks = np.zeros((4, len(hosts))), np.zeros(len(hosts))
        self.loss: float | None = None

    def add(self, reports: Array) -> Span:
        columns = RankReport(*reports.T)
        for totals in (self.job, self.unrecorded):
            totals.sums += reports.T[:_SUMS]
            totals.most_stale = max(totals.most_stale, np.max(columns.most_stale))
        self.seconds, self.peaks = reports.T[-4:], np.asarray(columns.peak_memory)
        loss, samples, bytes_sent = reports.T[:3].sum(axis=1).tolist()
        self.loss, stopping = loss / samples if samples else self.loss, np.min(columns.stop_rank)
        clock, longest = float(self.seconds[0, 0]), float(np.max(columns.span_seconds))
        return Span(loss, int(samples), int(bytes_sent), clock, longest, None if np.isinf(stopping) else int(stopping))

    def record(self) -> dict[str, Any]:
        """For `metrics.jsonl`: what has happened since the last call."""
        totals, self.unrecorded = self.unrecorded, _Totals(np.zeros_like(self.job.sums), 0, self.seconds)
        times = zip(("compute", "waiting", "communication", "saving"), totals.times(self.seconds).round(4), strict=True)
        record = {"rank_seconds": {name: values.tolist() for name, values in times}}
        slowest, staleness = int(totals.costs(self.seconds).argmax()), totals.staleness()
        return {"slowest_rank": slowest, **({"staleness": staleness} if staleness else {}), **record}

    def progress(self, state: str, step: int) -> dict[str, Any]:
        steps_per_second = float((step - self.first_step) / self.seconds[0, 0]) if self.seconds[0, 0] else 0
        going = steps_per_second and state != "finished"
        return {
            "state": state,
            "updated": time.time(),
            "step": step,
            "first_step": self.first_step,
            "total_steps": self.total_steps,
            "loss": self.loss,
            "unit": self.unit,
            "rate": steps_per_second * self.units_per_step,
            "seconds_left": (self.total_steps - step) / steps_per_second if going else 0,
        }

    def by_rank(self) -> dict[str, Any]:
        _, samples, bytes_sent, *_ = self.job.sums
        times, costs = self.job.times(self.seconds).round(4), self.job.costs(self.seconds)
        columns = {
            "rank": np.arange(len(self.hosts)),
            "host": np.array(self.hosts),
            "samples": samples.astype(int),
            "samples_per_second": (samples / np.maximum(self.seconds[0], 1e-9)).round(1),
            **{
                f"{name}_seconds": own
                for name, own in zip(("compute", "wait", "communication", "io"), times, strict=True)
            },
            "bytes_sent": bytes_sent.astype(int),
            "peak_memory": self.peaks.astype(int),
        }
        usual = statistics.median_low(costs[samples > 0].tolist() or [0])
        return {
            "staleness": self.job.staleness(),
            "slowest_rank": int(costs.argmax()),
            "stragglers": np.flatnonzero(costs > STRAGGLER_FACTOR * usual).tolist(),
            "ranks": [
                dict(zip(columns, row, strict=True))
                for row in zip(*(own.tolist() for own in columns.values()), strict=True)
            ],
        }
