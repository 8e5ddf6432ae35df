"""Stopping, damage and resuming, on every engine."""

import shutil

import numpy as np
import pytest
from support import assert_same_bits, errors, finish, kill_tree, python, started, wait_for

import mpi_ps

ENGINES = {
    "blocks": ("line", {"model__order": "both"}),
    "columns": ("line", {"train__engine": "columns", "model__dim": 3}),
    "shared memory": ("mlp", {"model__dropout": 0.2}),
    "servers": ("logreg", {"cluster__topology": "sandblaster", "cluster__ranks_per_node": 1}),
    "skip-gram": ("word2vec", {}),
    "cbow": ("word2vec", {"model__mode": "cbow", "train__engine": "columns"}),
    "walks": ("node2vec", {}),
    "recurrent": ("rnnlm", {}),
}


@pytest.fixture(params=ENGINES)
def run(request):
    fixture, settings = ENGINES[request.param]
    return request.getfixturevalue(fixture).fork("run", **settings)


@pytest.fixture(params=["line", "mlp"])
def basic(request):
    return request.getfixturevalue(request.param)


def test_a_stop_changes_neither_a_bit_nor_a_record(run):
    straight = run.fork("straight")
    straight.train(3, run__log_every=5)
    run.train(3, code=75, run__stop_at_step=37, run__log_every=5)
    assert run.checkpoints()[0].name == "step-37"
    run.train(3, run__log_every=5)
    assert_same_bits(run.arrays(), straight.arrays())
    assert [(record["from_step"], record["step"]) for record in run.metrics()] == [(s, s + 5) for s in range(0, 100, 5)]
    assert [r["loss"] for r in run.metrics()] == pytest.approx([r["loss"] for r in straight.metrics()], rel=1e-9)


def test_resume_on_other_rank_counts_keeps_every_value(run):
    if "model__dropout" in run.settings:
        run.settings["model__dropout"] = 0
    run.train(2, code=75, run__stop_at_step=30)
    saved, unmoved = run.arrays(), run.fork("unmoved")
    shutil.copytree(run.dir, unmoved.dir)
    for step, ranks in [(31, 4), (32, 1)]:
        run.train(ranks, code=75, run__stop_at_step=step, optimizer__lr=1e-30)
        found = run.arrays()
        state = [name for name in saved if name.startswith(("optimizer/", "versions/"))]
        for name in saved.keys() - state:
            np.testing.assert_allclose(found[name], saved[name], rtol=0, atol=1e-25)
        if state:  # It moves at any rate, so it is compared with the same step on the ranks that saved it.
            unmoved.train(2, code=75, run__stop_at_step=step, optimizer__lr=1e-30)
        for name, expected in unmoved.arrays().items():
            assert np.abs(expected).max() > 0
            np.testing.assert_allclose(found[name], expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped shard": lambda folder: flip(folder / "shard-1.h5"),
    "flipped index": lambda folder: flip(folder / "index.h5"),
    "missing shard": lambda folder: (folder / "shard-0.h5").unlink(),
    "missing folder": shutil.rmtree,
}


@pytest.mark.parametrize(("basic", "damage"), list(zip(["line", "mlp"] * 2, DAMAGE, strict=True)), indirect=["basic"])
def test_a_damaged_checkpoint_falls_back_loudly_and_none_good_is_refused(basic, damage):
    basic.train(2, checkpoint__every=30)
    expected, steps = basic.arrays(), [record["step"] for record in basic.metrics()]
    DAMAGE[damage](basic.checkpoints()[0])
    assert "falling back to step-90" in basic.train(2).err
    assert_same_bits(basic.arrays(), expected)
    assert [record["step"] for record in basic.metrics()] == steps
    for folder in basic.checkpoints():
        DAMAGE[damage](folder)
    for _ in range(2):
        [message] = errors(basic.train(2, code=74))
        assert "no good checkpoint" in message


SABOTAGE = """
import os, resource, signal, sys
from mpi_ps.checkpoint import store
from mpi_ps.cli import main

def write_shard(path, pieces, write=store.write_shard):
    if path.match("step-60.tmp/shard-1.h5"):
        if os.environ["FAULT"] == "kill":
            path.write_bytes(b"half")
            os.kill(os.getpid(), signal.SIGKILL)
        path.symlink_to("/dev/full")
    return write(path, pieces)

store.write_shard = write_shard
sys.exit(main())
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.mpi
def test_a_kill_or_a_full_disk_in_mid_write_loses_no_checkpoint(basic, fault):
    basic.settings["checkpoint__every"] = 20
    with started("-c", SABOTAGE, "train", *basic.words(), ranks=2, env={"FAULT": fault}) as process:
        finish(process, 74 if fault == "full" else None)
    if fault == "full":
        [message] = errors(process)
        assert "step-40 is intact" in message and "No space left" in message
    assert [folder.name for folder in basic.checkpoints()] == ["step-40", "step-20"]
    assert ("never completed" in basic.train(2).err) == (fault == "kill")
    basic.fork("straight").train(2)
    assert_same_bits(basic.arrays(), basic.fork("straight").arrays())


def test_checkpoints_are_readable_during_training(basic):
    with basic.start(2, checkpoint__every="0.05s", **basic.endless) as process:
        wait_for(basic.checkpoints)
        seen = set()
        while len(seen) < 5:
            assert process.poll() is None
            model = mpi_ps.load(basic.dir)
            values = model.vectors if basic.kind == "line" else model.weights["hidden0_weight"]
            assert np.abs(values).sum(axis=1).min() > 0
            seen.add(model.step)
        kill_tree(process)


def test_a_moved_run_resumes_while_its_files_are_locked(basic):
    import fcntl

    basic.train(2, code=75, run__stop_at_step=50)
    moved, before = basic.fork("moved"), basic.arrays()
    basic.dir.rename(moved.dir)
    assert_same_bits(moved.arrays(), before)
    with (moved.checkpoints()[0] / "shard-0.h5").open() as shard, (moved.checkpoints()[0] / "index.h5").open() as index:
        for file in (shard, index):
            fcntl.flock(file, fcntl.LOCK_EX)  # HDF5 would fail on asking for a lock, as it does where there are none.
        assert "resuming" in moved.train(2).err


def test_another_shape_or_graph_is_refused_and_a_longer_run_accepted(line, tmp_path, communities):
    line.train(2)
    assert "model.dim was 20 and is now 24" in errors(line.train(2, code=2, model__dim=24))[0]
    edges = (communities / "edges.txt").read_text()
    (tmp_path / "other").write_text(edges + "1 2\n")
    assert "data.path" in errors(line.train(2, code=2, data__path=tmp_path / "other"))[0]
    (tmp_path / "same.csv").write_text(edges.replace(" ", ","))
    line.train(2, train__samples=1_500_000, checkpoint__every="1s", data__path=tmp_path / "same.csv")
    assert line.checkpoints()[0].name == "step-150"


def test_another_network_is_refused_and_more_epochs_accepted(mlp):
    mlp.train()
    assert (
        "hidden1_weight was [1700, 8] and is now [1700, 9]" in errors(mlp.train(2, code=2, model__hidden="[1700,9]"))[0]
    )
    assert "optimizer.kind was adam" in errors(mlp.train(code=2, optimizer__kind="sgd"))[0]
    mlp.train(2, train__epochs=5)
    assert mlp.checkpoints()[0].name == "step-125"


def test_a_users_own_files_in_the_run_folder_are_left_alone(line):
    (mine := line.dir / "prepared" / "mine").mkdir(parents=True)
    line.train(train__samples=100)
    assert mine.exists()


def test_a_finished_run_is_left_alone(basic):
    basic.train()

    def files():
        kept = [basic.dir / "metrics.jsonl", *basic.dir.glob("checkpoints/*/*"), *basic.dir.glob("prepared/*/*")]
        return {path: path.stat().st_mtime_ns for path in kept}

    before = files()
    assert "already finished" in basic.train(2).err
    assert files() == before


LATE_AFTER_A_FULL_DISK = """
import sys, time
from mpi_ps.checkpoint import store
from mpi_ps.cli import main
from mpi_ps.cluster.mpi.world import World

def fail(*_):
    World.barrier = late_barrier
    raise OSError(28, "No space left on device")

def late_barrier(world, barrier=World.barrier):
    barrier(world)
    time.sleep(world.rank)

store.write_shard = fail
print("code", main(sys.argv[1:]))
"""


def test_a_rank_that_is_late_after_a_failed_save_has_the_same_exit_code(logreg):
    words = logreg.words(cluster__ranks_per_node=1)
    assert python("-c", LATE_AFTER_A_FULL_DISK, "train", *words, ranks=2).out.count("74") == 2
