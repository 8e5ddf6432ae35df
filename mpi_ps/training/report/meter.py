"""Rates, time left and each rank's share of the time, from what the ranks report after a span. It runs on rank 0."""

import statistics
import time
from typing import Any, NamedTuple

import numpy as np

from mpi_ps.base.arrays import Array

STRAGGLER_FACTOR = 1.5  # Compute time per sample, against the median worker's.


class RankReport(NamedTuple):
    """Numbers alone, so that one small message holds it."""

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


class Totals(NamedTuple):
    """What every rank needs to know of all the reports, so that all decide alike."""

    loss: float
    samples: int
    bytes_sent: int
    clock: float  # Rank 0's seconds since this job started training.
    longest_seconds: float  # That the span took on any rank.
    stop_rank: int | None  # The lowest rank that has a reason to stop.


class _Times(NamedTuple):
    """Seconds, with a value for every rank."""

    compute: Array
    waiting: Array
    communication: Array
    saving: Array


class _RankSums:
    """The reports of some spans, added up for each rank."""

    def __init__(self, clocks: Array) -> None:
        """`clocks` has a column for each rank: its seconds in all, waiting, communicating and saving."""
        self.first_clocks = clocks
        self.clocks = clocks
        self.samples = np.zeros(clocks.shape[1])
        self.bytes_sent = np.zeros(clocks.shape[1])
        self.updates = 0.0
        self.summed_staleness = 0.0
        self.most_stale = 0

    def add(self, columns: RankReport, clocks: Array) -> None:
        self.clocks = clocks
        self.samples += columns.samples
        self.bytes_sent += columns.bytes_sent
        self.updates += float(np.sum(columns.updates))
        self.summed_staleness += float(np.sum(columns.staleness))
        self.most_stale = max(self.most_stale, int(np.max(columns.most_stale)))

    def staleness(self) -> dict[str, float] | None:
        if not self.updates:
            return None
        return {"mean": self.summed_staleness / self.updates, "max": self.most_stale}

    def times(self) -> _Times:
        whole, waiting, communication, saving = self.clocks - self.first_clocks
        compute = np.maximum(0, whole - (waiting + communication + saving))
        return _Times(compute, waiting, communication, saving)

    def seconds_per_sample(self) -> Array:
        """Of computing; 0 for a rank that had no sample."""
        costs = self.times().compute / np.maximum(self.samples, 1)
        return np.where(self.samples > 0, costs, 0)

    def slowest_rank(self) -> int:
        return int(self.seconds_per_sample().argmax())

    def stragglers(self) -> list[int]:
        costs = self.seconds_per_sample()
        of_workers = costs[self.samples > 0].tolist()
        usual = statistics.median_low(of_workers or [0])
        return np.flatnonzero(costs > STRAGGLER_FACTOR * usual).tolist()


class Meter:
    def __init__(self, hosts: list[str], step: int, total_steps: int, unit: str, units_per_step: float) -> None:
        self.hosts = hosts
        self.first_step = step
        self.total_steps = total_steps
        self.unit = unit
        self.units_per_step = units_per_step
        self.whole_job = _RankSums(np.zeros((4, len(hosts))))
        self.since_record = _RankSums(self.whole_job.clocks)
        self.peak_memory = np.zeros(len(hosts))
        self.loss: float | None = None  # For a sample, in the last steps that had any.

    @property
    def _elapsed(self) -> Array:
        """Each rank's seconds since this job started training."""
        return self.whole_job.clocks[0]

    def add(self, reports: Array) -> Totals:
        """Takes a `RankReport` from each rank, as the rows of an array."""
        columns = RankReport(*reports.T)
        clocks = np.array([columns.seconds, columns.wait_seconds, columns.communication_seconds, columns.io_seconds])
        self.whole_job.add(columns, clocks)
        self.since_record.add(columns, clocks)
        self.peak_memory = np.asarray(columns.peak_memory)

        loss = float(np.sum(columns.loss))
        samples = int(np.sum(columns.samples))
        if samples:
            self.loss = loss / samples
        stop_rank = np.min(columns.stop_rank)
        return Totals(
            loss=loss,
            samples=samples,
            bytes_sent=int(np.sum(columns.bytes_sent)),
            clock=float(self._elapsed[0]),
            longest_seconds=float(np.max(columns.span_seconds)),
            stop_rank=None if np.isinf(stop_rank) else int(stop_rank),
        )

    def clocks(self) -> tuple[float, Array]:
        """Rank 0's seconds in this job, and each rank's seconds of communicating."""
        return float(self._elapsed[0]), self.whole_job.times().communication

    def takes_part(self) -> Array:
        """For each rank, whether it has trained or served."""
        return (self.whole_job.samples > 0) | (self.whole_job.bytes_sent > 0)

    def record(self) -> dict[str, Any]:
        """For `metrics.jsonl`: what has happened since the last call."""
        tally = self.since_record
        self.since_record = _RankSums(tally.clocks)
        record: dict[str, Any] = {"slowest_rank": tally.slowest_rank()}
        if staleness := tally.staleness():
            record["staleness"] = staleness
        times = tally.times()._asdict()
        record["rank_seconds"] = {name: seconds.round(4).tolist() for name, seconds in times.items()}
        return record

    def progress(self, state: str, step: int) -> dict[str, Any]:
        """For `status.json`: how far the job is."""
        seconds = float(self._elapsed[0])
        steps_per_second = (step - self.first_step) / seconds if seconds else 0
        seconds_left = 0.0
        if steps_per_second and state != "finished":
            seconds_left = (self.total_steps - step) / steps_per_second
        return {
            "state": state,
            "updated": time.time(),
            "step": step,
            "first_step": self.first_step,
            "total_steps": self.total_steps,
            "loss": self.loss,
            "unit": self.unit,
            "rate": steps_per_second * self.units_per_step,
            "seconds_left": seconds_left,
        }

    def by_rank(self) -> dict[str, Any]:
        """For `status.json`: what each rank has done in this job."""
        tally = self.whole_job
        times = tally.times()
        columns = {
            "rank": np.arange(len(self.hosts)),
            "host": np.array(self.hosts),
            "samples": tally.samples.astype(int),
            "samples_per_second": (tally.samples / np.maximum(self._elapsed, 1e-9)).round(1),
            "compute_seconds": times.compute.round(4),
            "wait_seconds": times.waiting.round(4),
            "communication_seconds": times.communication.round(4),
            "io_seconds": times.saving.round(4),
            "bytes_sent": tally.bytes_sent.astype(int),
            "peak_memory": self.peak_memory.astype(int),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return {
            "staleness": tally.staleness(),
            "slowest_rank": tally.slowest_rank(),
            "stragglers": tally.stragglers(),
            "ranks": [dict(zip(columns, row, strict=True)) for row in rows],
        }
