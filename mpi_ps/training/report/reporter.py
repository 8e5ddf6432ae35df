"""After a span, each rank's numbers go to rank 0 in one message, and their totals come back in another."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.training.report.meter import Meter, RankReport, Totals


@dataclass(frozen=True)
class Stretch:
    """The steps of a span up to a record of the metrics, or up to the span's end, over all ranks."""

    steps: range
    totals: Totals
    seconds: float
    # For the record at its end; None if it has no record. Only rank 0 has the details, which grow with the ranks.
    details: dict[str, Any] | None


@dataclass(frozen=True)
class SpanReport:
    stretches: list[Stretch]
    clock: float  # Rank 0's seconds since training started.
    longest_seconds: float  # That the span took on any rank.
    stop_reason: str | None  # Of the lowest rank that has one.


@dataclass(frozen=True)
class _Unsent:
    steps: range
    has_record: bool
    report: RankReport


class Reporter:
    def __init__(self, world: World, store: Store, meter: Meter) -> None:
        self.world = world
        self.store = store
        self.meter = meter
        self.started = 0.0
        self.clock = 0.0
        self.notes: list[_Unsent] = []

    def start_clocks(self) -> None:
        """The time before the first step counts for nothing."""
        self.started = time.perf_counter()
        self.world.communicated = 0.0
        self.world.waited -= self.world.seconds_waited()

    def note(self, steps: range, stats: Stats, has_record: bool) -> None:
        """Keeps this rank's numbers for some steps that it has just trained."""
        staleness = stats.staleness
        report = RankReport(
            loss=stats.loss,
            samples=stats.samples,
            bytes_sent=stats.bytes_sent,
            updates=staleness.total(),
            staleness=sum(age * count for age, count in staleness.items()),
            most_stale=max(staleness, default=0),
            span_seconds=0,  # These three are known when the span ends.
            stop_rank=0,
            peak_memory=0,
            seconds=time.perf_counter() - self.started,
            wait_seconds=self.world.seconds_waited(),
            communication_seconds=self.world.communicated,
            io_seconds=self.store.stalled,
        )
        self.notes.append(_Unsent(steps, has_record, report))

    def add_up(self, span_seconds: float, stop_reason: str | None) -> SpanReport:
        """Collective. Adds up what the ranks have noted in a span."""
        packed = self._pack(span_seconds, wants_to_stop=bool(stop_reason))
        by_rank = self.world.gather_numbers(packed)

        all_totals = []
        details: list[dict[str, Any] | None] = [{} if note.has_record else None for note in self.notes]
        if self.world.is_root:
            for index, reports in enumerate(np.hsplit(by_rank, len(self.notes))):
                all_totals.append(self.meter.add(reports))
                if self.notes[index].has_record:
                    details[index] = self.meter.record()
        all_totals = self.world.broadcast(all_totals)

        stretches = []
        for note, totals, detail in zip(self.notes, all_totals, details, strict=True):
            stretches.append(Stretch(note.steps, totals, totals.clock - self.clock, detail))
            self.clock = totals.clock
        self.notes = []

        last = all_totals[-1]
        if last.stop_rank is not None:
            stop_reason = self.world.broadcast(stop_reason, last.stop_rank)
        return SpanReport(stretches, last.clock, last.longest_seconds, stop_reason)

    def _pack(self, span_seconds: float, wants_to_stop: bool) -> np.ndarray:
        """The reports, end to end."""
        stop_rank = self.world.rank if wants_to_stop else math.inf
        peak_memory = nodes.peak_memory()
        reports = [
            note.report._replace(span_seconds=span_seconds, stop_rank=stop_rank, peak_memory=peak_memory)
            for note in self.notes
        ]
        return np.ravel(reports)
