"""No result moves unnoticed. A commit that moves one records that case again with record.py, and says why."""

import platform
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import python

HERE = Path(__file__).parent
RECORDED = {ranks: np.load(HERE / f"on-{ranks}.npz") for ranks in (1, 2)}
CASES = sorted({key.partition("/")[0] for key in RECORDED[1]})


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    @cache
    def on(ranks):
        output = tmp_path_factory.mktemp("golden") / "now.npz"
        python(HERE / "record.py", output, ranks=ranks)
        return np.load(output)

    return on


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("ranks", RECORDED)
def test_losses_and_final_arrays_are_the_recorded_ones(trained, ranks, case):
    now, then = (
        {key: run[key] for key in run if key.startswith(f"{case}/")} for run in (trained(ranks), RECORDED[ranks])
    )
    assert now.keys() == then.keys()
    # The kernels alone decide a plain embedding's bits; BLAS and NumPy's own SIMD have a say in the others'.
    exact = platform.machine() == "x86_64" and not any("/weights/" in key or "_attribute" in key for key in then)
    for key, expected in then.items():
        if exact and not key.endswith("/losses"):
            np.testing.assert_array_equal(now[key], expected, err_msg=key)
        else:
            np.testing.assert_allclose(now[key], expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max(), err_msg=key)


def test_every_case_is_recorded(trained):
    assert {key.partition("/")[0] for key in trained(1)} == set(CASES)
