"""The user's own PyTorch loop, against the same script without mpi_ps."""

import difflib
import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, Run, assert_same_bits, cli, errors, torch_script

torch = pytest.importorskip("torch")

TWO_NODES = {"cluster.ranks_per_node": 1}
ONE_SERVER = {"cluster.servers": 1}


def script(folder, ranks=0, code=0, **options):
    words = json.dumps(options | {"run": str(folder)})
    return torch_script(ROOT / "tests/own_loop_cases.py", words, ranks=ranks, code=code)


def result(folder):
    return torch.load(f"{folder}.pt", map_location="cpu")


def plain_result(tmp_path, **options):
    import own_loop_cases

    folder = tmp_path / "plain"
    own_loop_cases.main(SimpleNamespace(**own_loop_cases.DEFAULTS | options | {"plain": True, "run": folder}))
    return result(folder)


@pytest.mark.parametrize("ranks", [0, 2])
def test_the_example_changes_six_lines_and_keeps_its_losses(tmp_path, monkeypatch, ranks):
    plain, own = (ROOT / "examples" / name for name in ("plain_loop.py", "own_loop.py"))
    changes = difflib.ndiff(plain.read_text().splitlines(), own.read_text().splitlines())
    assert len([line for line in changes if line.startswith("+ ") and line[2:]]) == 6

    losses = []
    backward = torch.Tensor.backward
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: losses.append(loss.item()) or backward(loss))
    monkeypatch.chdir(tmp_path)
    expected = runpy.run_path(str(plain))["model"].state_dict()
    torch_script(own, ranks=ranks, cwd=tmp_path)
    records = Run(None, tmp_path / "runs/own_loop").metrics()
    assert len(records) == 60
    np.testing.assert_allclose([record["loss"] for record in records], np.reshape(losses, (60, 2)).mean(1), atol=1e-5)
    torch.testing.assert_close(torch.load("reader.pt"), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("ranks", "overrides", "options"),
    [
        (3, {}, {"optimizer": "Adagrad", "loaders": 1}),
        (3, {"cluster.ranks_per_node": 2}, {"data": "stream"}),
        (2, {}, {"optimizer": "SGD", "sparse": "Adagrad"}),
        (2, TWO_NODES, {"optimizer": "Adafactor", "sparse": "SGD"}),
        (3, ONE_SERVER, {"optimizer": "NAdam", "sparse": "SparseAdam"}),
    ],
    ids=str,
)
def test_a_run_that_goes_on_with_other_ranks_gives_plain_pytorchs_losses(tmp_path, ranks, overrides, options):
    run = tmp_path / "run"
    script(run, code=75, overrides={"run.stop_at_step": 17}, **options)
    script(run, ranks, overrides=overrides, **options)
    found = result(run)
    expected = plain_result(tmp_path, **options)
    torch.testing.assert_close(found["losses"], expected["losses"], atol=1e-5, rtol=0)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_autocast_gives_plain_pytorchs_losses(tmp_path):
    script(tmp_path / "run", 2, autocast=True)
    expected = plain_result(tmp_path, autocast=True)
    torch.testing.assert_close(result(tmp_path / "run")["losses"], expected["losses"], atol=5e-3, rtol=0)


@pytest.mark.mpi
@pytest.mark.parametrize(("overrides", "options"), [({}, {"noisy": True}), (TWO_NODES, {"data": "shards"})], ids=str)
def test_a_killed_run_ends_with_the_bits_of_an_undisturbed_one(tmp_path, overrides, options):
    options |= {"overrides": overrides | {"checkpoint.every": 4}}
    killed, straight = Run(None, tmp_path / "killed"), Run(None, tmp_path / "straight")
    script(straight.dir, 2, **options)
    script(killed.dir, 2, code=None, kill_at=19, **options)
    assert killed.checkpoints() and killed.status()["state"] == "running"
    script(killed.dir, 2, **options)
    assert_same_bits(killed.arrays(), straight.arrays())
    torch.testing.assert_close(result(killed.dir), result(straight.dir), atol=0, rtol=0)

    newest, older = (folder / "fixed.h5" for folder in killed.checkpoints())
    assert newest.samefile(older)
    assert not [name for name in killed.arrays() if name.startswith("optimizer") and "fixed" in name]


def test_a_run_that_the_script_ends_early_has_a_status_and_a_report_and_stays_finished(tmp_path):
    run = tmp_path / "run"
    assert "call job.finish()" in errors(script(run, code=2, mistake="breaks"))[0]
    script(run, mistake="breaks and finishes")
    first = result(run)
    assert "already finished at step 13" in script(run).err
    torch.testing.assert_close(result(run), first, atol=0, rtol=0)
    assert json.loads(cli("status", run, "--json").out)["state"] == "finished"
    cli("report", run, "-o", tmp_path / "report.html")
    assert "valid loss" in (tmp_path / "report.html").read_text()
    assert "optimisers was ['AdamW'] and is now ['SGD']" in errors(script(run, code=2, optimizer="SGD"))[0]


@pytest.mark.parametrize(
    ("mistake", "ranks", "code", "advice"),
    [
        ("backward", 0, 2, "call job.backward(loss)"),
        ("clips alone", 0, 2, "job.clip_grad_norm_"),
        ("changes a weight", 0, 2, "changed wide.weight"),
        ("keeps gradients", 0, 2, "call zero_grad()"),
        ("exits on one rank", 2, 70, "make the same calls"),
        ("raises on one rank", 2, 70, "KeyError('oops')"),
    ],
)
def test_what_would_train_a_wrong_model_or_hang_ends_the_job_with_one_message(tmp_path, mistake, ranks, code, advice):
    (message,) = errors(script(tmp_path / "run", ranks, code, mistake=mistake))
    assert advice in message


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [{}, {"sparse": "SGD"}], ids=str)
def test_a_module_on_a_gpu_gives_plain_pytorchs_losses(tmp_path, options):
    run = tmp_path / "run"
    script(run, code=75, overrides={"run.stop_at_step": 17}, device="cuda", **options)
    script(run, 2, device="cuda", **options)
    torch.testing.assert_close(result(run)["losses"], plain_result(tmp_path, **options)["losses"], atol=1e-4, rtol=0)
