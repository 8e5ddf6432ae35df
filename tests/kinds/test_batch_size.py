import numpy as np
import pytest
from support import Run

import mpi_ps
from mpi_ps.checkpoint.reader import open_run
from mpi_ps.kinds.families import batch_size


@pytest.mark.parametrize(
    ("rule", "examples", "batch"),
    [
        (batch_size.LINEAR, 30_000, 256),
        (batch_size.LINEAR, 2_000_000, 8192),
        (batch_size.LINEAR, 10**10, 65_536),
        (batch_size.FACTORS, 2_000_000, 2048),
        (batch_size.NETWORK, 60_000, 128),
        (batch_size.NETWORK, 10**7, 1024),
        (batch_size.WORDS, 10**6, 1024),
        (batch_size.FIXED, 10**10, 128),
    ],
)
def test_the_batch_follows_the_data_and_the_model(rule, examples, batch):
    assert rule.batch_for(examples) == batch


def test_long_rows_keep_the_batch_within_the_kernels_limit():
    assert batch_size.LINEAR.batch_for(10**10, entries_per_example=1000) == 2048


def test_a_run_keeps_its_batch_and_epsilon_on_other_ranks(tmp_path):
    x = np.random.default_rng(0).normal(size=(110_000, 2)).astype(np.float32)
    np.savez(tmp_path / "d.npz", x=x, y=x[:, 0] > 0)
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "d.npz", train__epochs=1)
    run.train(2, code=75, run__stop_at_step=50)
    run.train()
    config = open_run(run.dir).config
    assert (config["train"]["batch"], config["optimizer"]["epsilon"]) == (512, 5 / 512)
    assert mpi_ps.load(run.dir).step == -(-110_000 // 512)
