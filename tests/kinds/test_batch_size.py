import numpy as np
import pytest
from support import Run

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


def test_a_run_keeps_its_batch_on_other_ranks_and_epsilon_follows_the_batch(tmp_path):
    x = np.random.default_rng(0).normal(size=(110_000, 2)).astype(np.float32)
    np.savez(tmp_path / "d.npz", x=x, y=x[:, 0] > 0)
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "d.npz", train__epochs=1)
    run.train(2, code=75, run__stop_at_step=50)
    run.train()
    spelled_out = run.fork("spelled out", train__batch=512, optimizer__epsilon=5 / 512)
    spelled_out.train()
    for name, expected in spelled_out.arrays().items():
        np.testing.assert_allclose(run.arrays()[name], expected, rtol=1e-4, atol=1e-6)
