"""Nothing but the data itself may grow as the square of the ranks."""

import json
import sys

import numpy as np
import pytest
from support import python

from mpi_ps import Param
from mpi_ps.engines.ps.consistency import BuiltIn, Tickets
from mpi_ps.engines.ps.forecast import forecast
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.topology import arrange

STEPS = 8
COUNT_MESSAGES = """
import json, sys
from collections import Counter
from mpi4py import MPI
import mpi_ps
from mpi_ps.cluster.mpi.mailbox import Mailbox

folder, sent, send = sys.argv[1], Counter(), Mailbox.send
WEIGHTS = {"get", "weights", "push", "delta", "value"}

def counting(self, rank, verb, *arrays, **fields):
    sent[job] += verb not in WEIGHTS
    send(self, rank, verb, *arrays, **fields)

Mailbox.send = counting
for job, cluster in [("sync", {}), ("async", {"consistency": "async"}), ("replicas", {"topology": "hogwild"})]:
    mpi_ps.train({
        "run": {"dir": f"{folder}/{job}", "log_every": 1},
        "data": {"path": f"{folder}/data.npz"},
        "model": {"kind": "examples.own_model:SoftmaxRegression"},
        "train": {"epochs": 1, "batch": 8},
        "cluster": {"ranks_per_node": 1, **cluster},
    })
job = "serve"
mpi_ps.serve(lambda client: client.table("t", (10,)))
total = MPI.COMM_WORLD.reduce({name: sent[name] for name in sent}, op=lambda a, b: {k: a[k] + b[k] for k in a})
if total:
    print(json.dumps(total))
"""


@pytest.mark.parametrize("ranks", [3, 6])
@pytest.mark.mpi
def test_bookkeeping_messages_grow_linearly_with_the_ranks(tmp_path, ranks):
    """Every rank is a worker and a server, and every step is a span."""
    np.savez(tmp_path / "data.npz", x_train=np.eye(8 * STEPS), y_train=np.arange(8 * STEPS) % 2)
    sent = json.loads(python("-c", COUNT_MESSAGES, tmp_path, ranks=ranks).out)
    assert sent["sync"] == sent["replicas"] == 0
    # A request and an answer for each step, and for each worker to learn that a span has no more.
    assert sent["async"] == STEPS * (2 + 2 * ranks)
    # Each worker opens the table. One asks each server for its room, creates it there, and releases the others.
    assert sent["serve"] == 2 * ranks + 4 * ranks + 2


def lines_run(work):
    """A measure of work that does not depend on the clock."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "cluster",
    [{}, {"consistency": "async"}, {"consistency": "averaging"}, {"topology": "hogwild"}, {"server_groups": 4}],
    ids=str,
)
def test_roles_and_the_forecast_take_work_in_proportion_to_the_ranks(cluster):
    settings = ServerSettings(**cluster)
    slices = Slices({"dense": Param((1000, 300)), "table": Param((50_000, 8), sparse=True)})

    def work_for(ranks):
        nodes = [rank // 8 for rank in range(ranks)]
        return lines_run(lambda: forecast(slices, arrange(settings, nodes), settings, 3, (10**6, 0), 1e4))

    assert work_for(512) < 4.4 * work_for(128)


def test_a_ticket_takes_the_same_work_however_many_groups_there_are():
    def work_for(groups):
        tickets = Tickets(BuiltIn(bound=0), groups, range(3 * groups))
        return lines_run(lambda: [list(tickets.ask(turn % groups)) for turn in range(3 * groups)]) / groups

    assert work_for(256) < 1.1 * work_for(16)
