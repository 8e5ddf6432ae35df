import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, Run, cli, train_in_turn

import mpi_ps

torch = pytest.importorskip("torch")
OWN = {"data__format": "python", "train__batch": 16, "train__steps": 4}


def export(run, folder):
    from mpi_ps.workflows.evaluate import export

    export(run.dir, folder, "pretrained")


def test_a_model_and_an_adapter_export_as_folders_that_from_pretrained_loads(tmp_path):
    peft = pytest.importorskip("peft")
    from torch_items import collate, rows, tiny_gpt
    from transformers import GPT2LMHeadModel

    writer = Run("mlp", tmp_path / "writer", model__kind="torch_items:Writer", data__path="torch_items:texts", **OWN)
    sorter = writer.fork("sorter", model__kind="torch_items:Sorter", data__path="torch_items:ragged")
    train_in_turn(2, writer.words(), sorter.words())

    export(writer, tmp_path / "whole")
    assert "lm_head.weight" not in load_file(tmp_path / "whole/model.safetensors")
    head = GPT2LMHeadModel.from_pretrained(tmp_path / "whole").lm_head.weight.detach()
    np.testing.assert_array_equal(head, writer.arrays()["weights/transformer.wte.weight"])

    export(sorter, tmp_path / "adapter")
    assert all("lora" in name or "score" in name for name in load_file(tmp_path / "adapter/adapter_model.safetensors"))
    loaded = peft.PeftModel.from_pretrained(tiny_gpt("GPT2ForSequenceClassification"), tmp_path / "adapter")
    x, y = collate(rows(40))
    expected = loaded(**x).logits.softmax(1).detach().numpy()
    predicted = mpi_ps.load(sorter.dir).predict({key: value.numpy() for key, value in x.items()})
    np.testing.assert_allclose(predicted, expected, atol=1e-6)
    assert sorter.metrics()[-1]["valid_accuracy"] == pytest.approx(np.mean(expected.argmax(1) == y.numpy()))


def test_the_example_fine_tunes_a_public_model(tmp_path):
    pytest.importorskip("peft")
    from transformers import AutoConfig

    from examples.fine_tune import NAME

    try:
        AutoConfig.from_pretrained(NAME)
    except OSError:
        pytest.skip(f"{NAME} cannot be downloaded")
    (tmp_path / "text.txt").write_text("The ranks share one model.\nA server holds some slices of it.\n" * 2)
    own = {"model__kind": "examples.fine_tune:Lora", "data__path": "examples.fine_tune:lines", "run__log_every": 1}
    run = Run("mlp", tmp_path / "run", **OWN | own | {"train__batch": 4, "train__steps": 8, "optimizer__lr": 0.01})
    run.train(env={"TEXT": str(tmp_path / "text.txt")})
    first, *_, last = run.metrics()
    assert last["loss"] < 0.8 * first["loss"]
    cli("export", run.dir, tmp_path / "adapter", "--format", "pretrained", "--allow", "examples.fine_tune", cwd=ROOT)
    assert (tmp_path / "adapter/adapter_model.safetensors").stat().st_size < 10**6
    assert (tmp_path / "adapter/tokenizer_config.json").exists()
