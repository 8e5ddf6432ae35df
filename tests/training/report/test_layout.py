import numpy as np
import pytest

from mpi_ps.training.report.layout import LayoutWatch
from mpi_ps.training.report.meter import Meter, RankReport


@pytest.mark.parametrize(
    ("nodes", "busy_share", "warnings"),
    [([0, 0, 2, 2], 0.2, ["take at least 2.5 times as long"]), ([0, 0, 2, 2], 0.6, []), ([0] * 4, 0.2, [])],
)
def test_a_job_that_one_node_would_beat_says_so_once(monkeypatch, nodes, busy_share, warnings):
    said = []
    monkeypatch.setattr("mpi_ps.training.report.layout.log.warning", said.append)
    meter = Meter(["host"] * 4, 0, 100, "examples", 1)
    watch = LayoutWatch(meter, nodes)
    nothing = RankReport(*[0] * len(RankReport._fields))
    for seconds in np.arange(1, 40) / 4:
        report = nothing._replace(seconds=seconds, communication_seconds=seconds * (1 - busy_share))
        meter.add(np.array([report] * 4))
        watch.look()
    assert len(said) == len(warnings) and all(part in line for part, line in zip(warnings, said, strict=True))
