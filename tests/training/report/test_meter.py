import math

import numpy as np

from mpi_ps.training.report.meter import Meter, RankReport


def report(samples, *times):
    return RankReport(1.0, samples, 0, 0, 0, 0, 1.0, math.inf, 0, *times)


def test_each_record_splits_the_time_since_the_last_and_names_the_rank_slowest_for_its_samples():
    meter = Meter(["a", "b"], 0, 10, "samples", 1)
    meter.add(np.array([report(100, 10, 1, 2, 0), report(50, 10, 4, 1, 0)]))
    assert meter.record()["slowest_rank"] == 1
    meter.add(np.array([report(100, 30, 1, 3, 4), report(100, 30, 14, 2, 4)]))
    seconds = {"compute": [15, 5], "waiting": [0, 10], "communication": [1, 1], "saving": [4, 4]}
    assert meter.record() == {"slowest_rank": 0, "rank_seconds": seconds}
    assert [rank["compute_seconds"] for rank in meter.by_rank()["ranks"]] == [22, 10]
