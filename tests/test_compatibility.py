"""What each format version stored must always open and resume. Add a folder to fixtures/; never edit one."""

import shutil
import tomllib

import h5py
import numpy as np
import pytest
from support import ROOT, Run, assert_same_bits, cli

import mpi_ps
from mpi_ps.checkpoint import index as checkpoint_format
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data import prepared
from mpi_ps.engines.ps import update_log
from mpi_ps.kinds import CUSTOM, KINDS

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_opens_whole_exports_and_resumes_on_its_prepared_data(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    model, expected = mpi_ps.load(folder / "run"), dict(np.load(folder / "expected.npz"))
    assert_same_bits(
        getattr(model, "weights", None) or {"ids": np.array(model.ids), "vectors": model.vectors}, expected
    )
    cli("export", "run", "exported.h5", cwd=folder)
    with h5py.File(folder / "exported.h5") as file:
        assert_same_bits({name: (item.asstr() if name == "ids" else item)[:] for name, item in file.items()}, expected)
    if (folder / "run" / "updates").exists():
        cli("replay", "run", "replayed.npz", cwd=folder)
        for name, values in np.load(folder / "replayed.npz").items():
            np.testing.assert_allclose(values, expected[name], atol=1e-6)  # Bits depend on the instruction set.
    run = Run(None, folder / "run")
    before = Checkpoint(run.checkpoints()[0])
    log = cli("train", "config.toml", cwd=folder).err
    assert "resuming from run/checkpoints/step-4" in log
    assert "from step 4 on:" not in log, "no setting may change"
    assert run.status()["state"] == "finished"
    if "total_steps" in before.state:  # Format 1 does not record it.
        assert run.status()["step"] == before.state["total_steps"]


def test_every_kind_has_a_fixture():
    configs = [tomllib.loads(path.read_text()) for path in FIXTURES.glob("*/*/config.toml")]
    kinds = {config["model"]["kind"] for config in configs}
    assert {CUSTOM if ":" in kind else kind for kind in kinds} == set(KINDS)


def test_every_current_format_has_fixtures():
    newest = max(module.FORMAT_VERSION for module in (checkpoint_format, prepared, update_log))
    assert sorted(path.name for path in FIXTURES.iterdir()) == [f"v{n}" for n in range(1, newest + 1)]
