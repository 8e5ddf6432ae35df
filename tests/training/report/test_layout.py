import numpy as np
import pytest

from mpi_ps.training.report.layout import LayoutWatch
from mpi_ps.training.report.meter import Meter, RankReport


@pytest.mark.parametrize(
    ("nodes", "communicating", "samples", "warnings"),
    [
        ([0, 0, 2, 2], [0.8, 0, 0, 0.8], [1, 1, 1, 1], ["2 nodes take at least 2.5 times as long"]),
        ([0, 0, 2, 2], [0.4] * 4, [1, 1, 1, 1], []),
        ([0, 0, 2, 2], [0.8, 0.8, 0.1, 0.1], [1, 1, 1, 1], []),
        ([0, 0, 2, 2], [0.8, 0.8, 0, 0], [1, 1, 0, 0], []),
        ([0, 0, 0, 0], [0.8] * 4, [1, 1, 1, 1], []),
    ],
    ids=["waiting", "paying", "one node does the work", "one node is idle", "one node"],
)
def test_a_job_that_one_node_would_beat_says_so_once(monkeypatch, nodes, communicating, samples, warnings):
    said = []
    monkeypatch.setattr("mpi_ps.training.report.layout.log.warning", said.append)
    meter = Meter(["host"] * 4, 0, 100, "examples", 1)
    watch = LayoutWatch(meter, nodes)
    nothing = RankReport(*[0] * len(RankReport._fields))
    for seconds in np.arange(1, 40) / 4:
        reports = [
            nothing._replace(seconds=seconds, communication_seconds=seconds * share, samples=count)
            for share, count in zip(communicating, samples, strict=True)
        ]
        meter.add(np.array(reports))
        watch.look()
    assert len(said) == len(warnings) and all(part in line for part, line in zip(warnings, said, strict=True))
