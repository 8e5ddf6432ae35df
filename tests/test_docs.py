"""Runs the commands of the manual, on small files with the names that it uses."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import ENVIRONMENT, ROOT, TIMEOUT, python

import mpi_ps
from benchmarks.page import README, headlines, read_table
from mpi_ps.cli import COMMANDS
from scripts.generate import generated

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def folder(tmp_path, communities, topics, clicks, chain, blobs, tastes, facts, visits):
    for source in (ROOT / "configs", ROOT / "examples"):
        shutil.copytree(source, tmp_path / source.name)
    copies = {"corpus.txt": topics, "train.libsvm": clicks} | {
        path.name: path for path in [*chain.iterdir(), *communities.iterdir()]
    }
    copies |= {"clicks.csv": visits / "train.csv", "clicks-test.csv": visits / "test.csv"}
    copies |= {"pairs.csv": tastes / "train.tsv", "pairs-test.csv": tastes / "test.tsv"}
    copies |= {f"triples-{path.name}".replace("-train", ""): path for path in facts.iterdir()}
    for name, source in copies.items():
        shutil.copy(source, tmp_path / name)
    x, y = np.load(blobs)["x_train"][:200], np.load(blobs)["y_train"][:200]
    np.savetxt(tmp_path / "table.csv", np.column_stack([x, y]), "%.3g", ",")
    np.savez(tmp_path / "images.npz", x=(x[:, :36] > 0).reshape(-1, 6, 6), y=y)
    (tmp_path / "pairs.tsv").write_text("a1\ta2\t9\na1\tb1\t1\nc1\tc2\t8\n")
    (tmp_path / "questions.txt").write_text(": topics\na1 a2 b1 b2\n")
    (tmp_path / "nbest.txt").write_text("0 ||| w1 w2 ||| LM0= -1 ||| -1\n")
    unigrams = "".join(f"-1.114 {word}\n" for word in ["</s>", *(f"w{i}" for i in range(12))])
    (tmp_path / "lm.arpa").write_text(f"\\data\\\nngram 1=13\n\\1-grams:\n{unigrams}\\end\\\n")
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if BLOCK.search(text)], ids=lambda page: page.name
)
def test_a_pages_commands_run(page, folder):
    if page.name == "pytorch.md" and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = ENVIRONMENT | {"PATH": path, "PYTHONPATH": "", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
    del environment["MPI_PS_ALLOW"]
    for language, code in BLOCK.findall(PAGES[page]):
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, code + done.stderr


def test_the_manuals_h5py_recipe_fails_if_a_shard_is_missing(line, tmp_path):
    [recipe] = [code for language, code in BLOCK.findall(PAGES[ROOT / "docs/checkpoints.md"]) if language == "python"]
    line.train(2, run__dir=tmp_path / "runs/g")
    (tmp_path / "runs/g/checkpoints/step-100/shard-1.h5").unlink()
    assert "shard-1.h5" in python("-c", recipe, cwd=tmp_path, code=1).err


def test_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], (
        "run scripts/generate.py"
    )


def test_the_readmes_headlines_are_those_of_the_benchmark_page():
    assert read_table(README, "headlines") == list(headlines())


def test_links_lead_somewhere_and_every_command_and_public_name_is_documented():
    for page, text in PAGES.items():
        assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert [name for name in COMMANDS if f"mpi-ps {name}" not in "".join(PAGES.values())] == []
    assert [name for name in mpi_ps.__all__ if f"`{name}" not in PAGES[ROOT / "docs/python.md"]] == []
