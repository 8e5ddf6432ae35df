"""The user's own algorithm gets checkpoints, stops and the watch."""

import numpy as np
import pytest
from support import assert_same_bits, errors, python

COUNTING = """
import os, signal, sys, time
import numpy as np
import mpi_ps
from mpi_ps.cluster.mpi.launcher import rank

def work(client):
    sums = client.table("my/sums", (5000, 40), "uniform")
    adam = client.table("adam", (3,), optimizer={"kind": "adam", "lr": 0.1})
    if not client.state:
        client.table("early", (2,), scale=7)
    for turn in range(client.state.get("turn", 0), 12):
        sums.push(turn, rows=np.arange(5000)[client.worker :: client.workers])
        if client.worker == 0:
            adam.push([1.0, -turn, turn % 3])
        if turn == 4 and client.worker == client.workers - 1:
            exec(os.environ.get("FAULT", ""))
        client.checkpoint({"turn": turn + 1})
    if client.worker == 0:
        early = client.table("early", (2,), scale=7)
        np.savez(sys.argv[2] + ".npz", sums=sums.pull(), adam=adam.pull(version=12), early=early.pull())

mpi_ps.serve(work, int(sys.argv[1]), run_dir=sys.argv[2], every=3, timeout="2s")
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = tmp_path_factory.mktemp("serve") / "run"
    python("-c", COUNTING, 0, run)
    found = dict(np.load(f"{run}.npz"))
    assert found["sums"].mean() == pytest.approx(66, abs=0.01) and found["early"].tolist() == [7, 7]
    return found


@pytest.mark.parametrize(("first", "then"), [((3, 1), (4, 2)), ((2, 0), (0, 0))])
@pytest.mark.mpi
def test_a_signal_saves_and_the_tables_resume_on_another_server_count(tmp_path, undisturbed, first, then):
    fault = {"FAULT": "os.kill(os.getpid(), signal.SIGTERM)"}
    stopped = python("-c", COUNTING, first[1], tmp_path / "run", ranks=first[0], env=fault, code=75)
    assert "stopped by SIGTERM and saved at step 5" in stopped.err and not (tmp_path / "run.npz").exists()
    assert "step-5" in python("-c", COUNTING, then[1], tmp_path / "run", ranks=then[0]).err
    assert_same_bits(dict(np.load(tmp_path / "run.npz")), undisturbed)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("time.sleep(1e6)", "has been blocked for 2s"), ("os.kill(os.getpid(), 19)", "has not responded")],
)
def test_a_stalled_rank_is_named_and_the_run_goes_on_from_its_checkpoint(tmp_path, undisturbed, fault, words):
    [message] = errors(python("-c", COUNTING, 1, tmp_path / "run", ranks=3, env={"FAULT": fault}, code=70))
    assert "rank 1 on" in message and words in message
    assert "step-3" in python("-c", COUNTING, 0, tmp_path / "run", ranks=2).err
    assert_same_bits(dict(np.load(tmp_path / "run.npz")), undisturbed)


def test_a_stalled_rank_is_named_without_a_run_folder():
    code = "import mpi_ps, time; mpi_ps.serve(lambda c: (time.sleep(c.worker * 1e6), c.barrier()), timeout='1s')"
    assert "rank 1 on" in errors(python("-c", code, ranks=2, code=70))[0]


def test_state_that_json_cannot_hold_is_refused_with_the_fix(tmp_path):
    code = "import mpi_ps; mpi_ps.serve(lambda client: client.checkpoint({'seen': {1}}), run_dir='run')"
    assert "keep arrays in tables" in errors(python("-c", code, ranks=2, code=2, cwd=tmp_path))[0]
