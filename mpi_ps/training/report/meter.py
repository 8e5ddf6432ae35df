"""Rates, time left and each rank's share of the time, from what the ranks report after a span."""

import statistics
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from mpi_ps.engines.contract import Stats

STRAGGLER_FACTOR = 1.5  # Compute time per sample, against the median worker's.


@dataclass
class RankReport:
    """One rank's span. The other times are totals since this job started training."""

    stats: Stats
    host: str
    span_seconds: float
    seconds: float
    wait_seconds: float
    io_seconds: float
    peak_memory: int
    stop_reason: str | None


class Meter:
    def __init__(self, ranks: int, step: int, total_steps: int, unit: str, units_per_step: float) -> None:
        self.first_step, self.total_steps, self.unit, self.units_per_step = step, total_steps, unit, units_per_step
        self.totals = [Stats() for _ in range(ranks)]
        self.reports: list[RankReport] = []
        self.loss: float | None = None

    def add(self, reports: list[RankReport]) -> Stats:
        self.reports = reports
        self.totals = [total + report.stats for total, report in zip(self.totals, reports, strict=True)]
        span = sum((report.stats for report in reports), Stats())
        self.loss = span.loss / span.samples if span.samples else self.loss
        return span

    def status(self, state: str, step: int) -> dict[str, Any]:
        ranks: list[dict[str, Any]] = [
            {
                "rank": rank,
                "host": report.host,
                "samples": total.samples,
                "samples_per_second": total.samples / report.seconds,
                "compute_seconds": max(0.0, report.seconds - report.wait_seconds - report.io_seconds),
                "wait_seconds": report.wait_seconds,
                "io_seconds": report.io_seconds,
                "bytes_sent": total.bytes_sent,
                "peak_memory": report.peak_memory,
            }
            for rank, (report, total) in enumerate(zip(self.reports, self.totals, strict=False))
        ]
        costs = {row["rank"]: row["compute_seconds"] / row["samples"] for row in ranks if row["samples"]}
        slow = STRAGGLER_FACTOR * statistics.median_low(costs.values()) if costs else 0
        steps_per_second = (step - self.first_step) / self.reports[0].seconds if self.reports else 0
        return {
            "state": state,
            "updated": time.time(),
            "step": step,
            "first_step": self.first_step,
            "total_steps": self.total_steps,
            "loss": self.loss,
            "unit": self.unit,
            "rate": steps_per_second * self.units_per_step,
            "seconds_left": (self.total_steps - step) / steps_per_second
            if steps_per_second and state != "finished"
            else 0,
            "staleness": staleness_summary(sum((total.staleness for total in self.totals), Counter())),
            "stragglers": [rank for rank, cost in costs.items() if cost > slow],
            "ranks": ranks,
        }


def staleness_summary(seen: Counter[int]) -> dict[str, float] | None:
    if not seen:
        return None
    return {"mean": sum(age * count for age, count in seen.items()) / seen.total(), "max": max(seen)}
