"""A stored run may be anyone's, and importing a module runs its code."""

import json

import pytest
from support import Run, cli, errors, python

MODEL = """
from pathlib import Path
from examples.own_model import SoftmaxRegression as Net

Path("their_model.imported").touch()
"""
DATA = """
from pathlib import Path
import numpy as np

Path("their_data.imported").touch()

class Pairs(list):
    classes = ["no", "yes"]

def pairs():
    return Pairs((np.float32([i % 2, 1]), i % 2) for i in range(16))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    (folder / "their_model.py").write_text(MODEL)
    (folder / "their_data.py").write_text(DATA)
    run = Run("logreg", folder / "run", model__kind="their_model:Net", train__epochs=1, cluster__update_log="disk")
    cli("train", *run.words(data__format="python", data__path="their_data:pairs"), cwd=folder)
    return folder


@pytest.fixture
def folder(trained):
    for mark in trained.glob("*.imported"):
        mark.unlink()
    return trained


def imported(folder):
    return sorted(mark.stem for mark in folder.glob("*.imported"))


@pytest.mark.parametrize("command", ["export run w.npz", "replay run w.npz", "eval run", "predict run"])
def test_a_stored_run_imports_only_the_modules_that_are_allowed(folder, command):
    [message] = errors(cli(*command.split(), cwd=folder, code=2))
    assert "add --allow their_" in message
    assert imported(folder) == []
    cli(*command.split(), "--allow", "their_model", "--allow", "their_data", cwd=folder)
    assert "their_model" in imported(folder)


def test_looking_at_a_run_imports_nothing(folder):
    for command in ("status", "inspect", "compare"):
        cli(command, "run", cwd=folder, code=None)
    assert imported(folder) == []


def test_the_data_function_is_called_only_if_it_is_named_or_allowed(folder):
    words = ["eval", "run", "--json", "--allow", "their_model"]
    [message] = errors(cli(*words, cwd=folder, code=2))
    assert "add --allow their_data" in message
    assert "their_data" not in imported(folder)
    assert json.loads(cli(*words, "--data", "their_data:pairs", cwd=folder).out)["examples"] == 16


LOAD = """
import sys, pytest
import mpi_ps
from mpi_ps.base import plugins

with pytest.raises(mpi_ps.ConfigError, match="their_model"):
    mpi_ps.load("run")
assert "their_model" not in sys.modules
assert mpi_ps.load("run", allow=["their_model"]).classes == ["no", "yes"]
plugins._allowed.clear()
assert mpi_ps.load("run").classes == ["no", "yes"], "a class that is imported already needs no permission"
"""


def test_load_imports_only_a_module_that_is_allowed(folder):
    python("-c", LOAD, cwd=folder)
    assert imported(folder) == ["their_model"]
