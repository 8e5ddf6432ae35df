"""However a job is told to stop, or loses its folder, it ends cleanly."""

import os
import shutil
import signal
import time
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from support import ROOT, TIMEOUT, errors, finish, python, started, wait_for

from mpi_ps.cluster.supervision.stops import Stops


def training(run):
    return wait_for((run.dir / "status.json").exists)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_job_whose_folder_is_deleted_and_taken_ends_and_leaves_it_alone(line, ranks):
    with line.start(ranks, **line.endless, checkpoint__every="0.05s") as old:
        wait_for(line.checkpoints)
        pids = [line.rank_pid(rank) for rank in range(ranks or 1)]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        shutil.rmtree(line.dir)
        line.train(model__dim=8)
        before = contents(line.dir)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        assert "taken by another job" in errors(finish(old, 70))[0]
    assert contents(line.dir) == before


FREEZING = """
import os, signal, sys
from pathlib import Path
from mpi_ps.cli import main

event, pattern = sys.argv[1:3]
del sys.argv[1:3]

def freeze(name, arguments):
    "After every check, and just before the system call."
    if name == event and any(Path(str(own)).match(pattern) for own in arguments[:2]) and not Path("frozen").exists():
        Path("frozen").touch()
        os.kill(os.getpid(), signal.SIGSTOP)

sys.addaudithook(freeze)
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("event", "pattern", "loss"),
    [
        ("open", "step-30.tmp/shard-0.h5", "deleted"),
        ("os.rename", "run/status.json", "deleted"),
        ("os.rename", "prepared/graph-*", "deleted"),
        ("os.rename", "checkpoints/step-30", "taken"),
        ("os.rename", "run/last-checkpoint", "taken"),
    ],
)
def test_a_job_that_thaws_in_the_middle_of_a_write_changes_nothing(line, tmp_path, event, pattern, loss):
    words = line.words(**line.endless, checkpoint__every=10)
    with started("-c", FREEZING, event, pattern, "train", *words, cwd=tmp_path) as old:
        wait_for(lambda: psutil.Process(old.pid).status() == psutil.STATUS_STOPPED)
        if loss == "deleted":
            shutil.rmtree(line.dir)
        else:  # As if it had been silent for long, on another node.
            (line.dir / "claim.0").write_text("{}")
            os.utime(line.dir / "claim.0", (0, 0))
        line.train()
        before = contents(line.dir)
        old.send_signal(signal.SIGCONT)
        assert "taken by another job" in errors(finish(old, 70))[0]
    assert contents(line.dir) == before


STUCK_PARSE = """
import sys, numpy as np
from pathlib import Path
from mpi_ps.cli import main
from mpi_ps.data.graph import build

def endless(*arguments):
    Path("parsing").touch()
    np.broadcast_to(np.int8(1), 10**13).sum()  # One call that outlasts the test, as a large sort would.

build._Degrees.sums = endless
sys.exit(main())
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_on_any_rank_ends_a_long_parse_and_leaves_nothing_half_made(line, tmp_path, rank):
    with started("-c", STUCK_PARSE, "train", *line.words(), ranks=2, cwd=tmp_path) as process:
        wait_for((tmp_path / "parsing").exists)
        os.kill(line.rank_pid(rank), signal.SIGUSR1)
        assert "stopped by SIGUSR1 while preparing the data" in finish(process, 75).err
    assert not list((line.dir / "prepared").iterdir()) and line.status()["state"] == "stopped"


def test_term_ends_prepare_and_leaves_nothing_half_made(tmp_path, communities):
    with started("-c", STUCK_PARSE, "prepare", communities / "edges.txt", "graph", cwd=tmp_path) as process:
        wait_for((tmp_path / "parsing").exists)
        process.terminate()
        assert len(finish(process, 143).err.splitlines()) == 1  # How the file is read.
    assert [path.name for path in tmp_path.iterdir()] == ["parsing"]


def test_term_during_an_export_leaves_the_old_file_and_no_other(line, tmp_path):
    line.train(train__samples=100)
    (out := tmp_path / "out").mkdir()
    (out / "v.txt").write_text("old")
    code = "import os, signal, sys; from mpi_ps.cli import main; from mpi_ps.results.embeddings import export\n"
    code += "export._word2vec = lambda *_: (os.kill(os.getpid(), signal.SIGTERM), signal.pause()); sys.exit(main())"
    assert python("-c", code, "export", line.dir, out / "v.txt", code=143).err == ""
    assert {path.name: path.read_text() for path in out.iterdir()} == {"v.txt": "old"}


@pytest.mark.parametrize("target", ["one rank", "the command"])
@pytest.mark.mpi
def test_ctrl_c_twice_still_saves(line, target):
    with started("-m", "mpi_ps", "train", "-n", 2, *line.words(**line.endless)) as process:
        training(line)
        for _ in range(2):
            os.kill(line.rank_pid(1) if target == "one rank" else process.pid, signal.SIGINT)
            time.sleep(0.01)
        assert "stopped by SIGINT" in finish(process, 75).err and "Traceback" not in process.err
    assert line.checkpoints()


def test_ctrl_c_again_ends_a_rank_that_does_not_answer_without_a_traceback(logreg, blobs):
    stuck = {"model__kind": "plugins:Faulty", "model__options__fault": "sleep", "data__path": blobs}
    with logreg.start(2, **stuck, checkpoint__every=10) as process:
        wait_for(lambda: len(logreg.checkpoints()) > 1)
        pid = logreg.rank_pid(1)
        while process.poll() is None:
            time.sleep(0.5)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)
        assert "interrupted while training" in errors(finish(process, 130))[0] and "Traceback" not in process.err


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reader_that_leaves_early_stops_the_job_with_a_checkpoint(line, ranks):
    with started("-m", "mpi_ps", "train", "-n", ranks, *line.words(**line.endless)) as process:
        process.stderr.close()
        assert process.wait(TIMEOUT) == 75
    assert line.checkpoints() and line.status()["state"] == "stopped"


@pytest.mark.mpi
def test_a_killed_rank_is_exit_70_and_a_killed_command_takes_its_ranks_along(line):
    for name in ("rank", "command"):
        run = line.fork(name)
        with started("-m", "mpi_ps", "train", "-n", 2, *run.words(**line.endless)) as process:
            training(run)
            first = psutil.Process(run.rank_pid(0))
            os.kill(run.rank_pid(1) if name == "rank" else process.pid, signal.SIGKILL)
            finish(process, 70 if name == "rank" else -signal.SIGKILL)
            wait_for(partial(is_over, first))


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_ranks_run_the_package_that_started_them_and_find_the_users_model(logreg, blobs, tmp_path):
    (tmp_path / "mpi_ps").mkdir()
    (tmp_path / "mpi_ps/__init__.py").write_text("raise ImportError('an unbuilt checkout')")
    shutil.copy(ROOT / "examples/own_model.py", tmp_path / "mine.py")
    words = logreg.words(model__kind="mine:SoftmaxRegression", data__path=blobs)
    python("-P", "-m", "mpi_ps", "train", "-n", 2, *words, cwd=tmp_path)
    assert len(logreg.status()["ranks"]) == 2


def test_each_node_has_one_file_of_heartbeats(line):
    with line.start(4, **line.endless, cluster__ranks_per_node=2):
        pids = {line.rank_pid(rank) for rank in range(4)}
        files = sorted(path.name for path in line.dir.glob("job-*/*.jsonl") if path.name[0] != ".")
    assert len(pids) == 4 and files == ["node-0.jsonl", "node-2.jsonl"]


def test_a_stale_end_time_from_slurm_stops_nothing(line):
    line.train(env={"SLURM_JOB_END_TIME": str(int(time.time()) - 600)})
    assert line.status()["state"] == "finished"


def test_a_limit_that_is_extended_while_the_job_runs_is_used(monkeypatch, tmp_path):
    answers = iter([100, 3700, 3700])
    monkeypatch.setattr("mpi_ps.cluster.supervision.stops.seconds_left", lambda: next(answers))
    stops = Stops(SimpleNamespace(is_root=True, rank=0, size=1), tmp_path)
    assert [stops.reason(needed) for needed in (1, 90, 3650)] == [None, None, "the time limit"]
