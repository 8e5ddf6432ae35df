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

PAGE_PATHS = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {path: path.read_text() for path in PAGE_PATHS}
RUNNABLE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https://)([^)#]*)#?([^)]*)\)")  # The file, and the heading in it.
RUNNABLE_PAGES = [page for page, text in PAGES.items() if RUNNABLE_BLOCK.search(text)]


def run_as_a_user(language, code, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = ENVIRONMENT | {"PATH": path, "PYTHONPATH": "", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
    del environment["MPI_PS_ALLOW"]
    interpreter = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    done = subprocess.run(
        [*interpreter, code],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, code + done.stderr


def anchors(page):
    """The names that links give to a page's headings."""
    prose = ANY_BLOCK.sub("", PAGES[page])
    names = set()
    for heading in re.findall(r"^#+ (.*)", prose, re.MULTILINE):
        without_punctuation = re.sub(r"[^\w -]", "", heading)
        names.add(without_punctuation.lower().replace(" ", "-"))
    return names


@pytest.fixture
def folder(
    tmp_path, communities, topics, clicks, chain, blobs, tastes, facts, visits, questions, catalogue, events, profiles
):
    for source in (ROOT / "configs", ROOT / "examples"):
        shutil.copytree(source, tmp_path / source.name)
    copies = {"corpus.txt": topics, "train.libsvm": clicks}
    copies |= {path.name: path for path in [*chain.iterdir(), *communities.iterdir()]}
    copies |= {"clicks.csv": visits / "train.csv", "clicks-test.csv": visits / "test.csv"}
    copies |= {"pairs.csv": tastes / "train.tsv", "pairs-test.csv": tastes / "test.tsv"}
    copies |= {f"triples-{path.name}".replace("-train", ""): path for path in facts.iterdir()}
    copies |= {"labelled.txt": questions / "train.txt", "labelled-test.txt": questions / "test.txt"}
    copies |= {path.name: path for path in [*catalogue.iterdir(), events, profiles]}
    (tmp_path / "shards").mkdir()
    copies |= {f"shards/part-{number}.txt": questions / "test.txt" for number in range(3)}
    for name, source in copies.items():
        shutil.copy(source, tmp_path / name)
    x = np.load(blobs)["x_train"][:200]
    y = np.load(blobs)["y_train"][:200]
    np.savetxt(tmp_path / "table.csv", np.column_stack([x, y]), "%.3g", ",")
    np.savez(tmp_path / "images.npz", x=(x[:, :36] > 0).reshape(-1, 6, 6), y=y)
    (tmp_path / "pairs.tsv").write_text("a1\ta2\t9\na1\tb1\t1\nc1\tc2\t8\n")
    (tmp_path / "questions.txt").write_text(": topics\na1 a2 b1 b2\n")
    (tmp_path / "nbest.txt").write_text("0 ||| w1 w2 ||| LM0= -1 ||| -1\n")
    unigrams = "".join(f"-1.114 {word}\n" for word in ["</s>", *(f"w{i}" for i in range(12))])
    (tmp_path / "lm.arpa").write_text(f"\\data\\\nngram 1=13\n\\1-grams:\n{unigrams}\\end\\\n")
    return tmp_path


@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run(page, folder):
    if page.name == "pytorch.md" and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    for language, code in RUNNABLE_BLOCK.findall(PAGES[page]):
        run_as_a_user(language, code, folder)


def test_the_tutorials_commands_run_on_a_file_of_the_same_form(tmp_path):
    tutorial = PAGES[ROOT / "docs/tutorial.md"]
    names = ["Jon-Snow", *(f"Character-{number}" for number in range(99))]
    edges = np.random.default_rng(0).choice(names, (1000, 2))
    rows = [f"{source},{target},Undirected,{number},3" for number, (source, target) in enumerate(edges)]
    (tmp_path / "asoiaf-all-edges.csv").write_text("\r".join(["Source,Target,Type,id,weight", *rows]))
    [config] = re.findall(r"^```toml\n(.*?)^```", tutorial, re.MULTILINE | re.DOTALL)
    (tmp_path / "asoiaf.toml").write_text(config)

    for command in re.findall(r"^\$ (mpi-ps .*)", tutorial, re.MULTILINE):
        if command.startswith("mpi-ps submit"):  # There is no Slurm here.
            run_as_a_user("sh", f"{command} --dry-run", tmp_path)
            run_as_a_user("sh", "mpi-ps train -n 2 asoiaf.toml", tmp_path)
        else:
            run_as_a_user("sh", command, tmp_path)
    assert (tmp_path / "vectors.txt").exists()


def test_the_manuals_h5py_recipe_fails_if_a_shard_is_missing(line, tmp_path):
    blocks = RUNNABLE_BLOCK.findall(PAGES[ROOT / "docs/checkpoints.md"])
    [recipe] = [code for language, code in blocks if language == "python"]
    line.train(2, run__dir=tmp_path / "runs/g")
    (tmp_path / "runs/g/checkpoints/step-100/shard-1.h5").unlink()
    assert "shard-1.h5" in python("-c", recipe, cwd=tmp_path, code=1).err


def test_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert stale == [], "run scripts/generate.py"


def test_the_readmes_headlines_are_those_of_the_benchmark_page():
    assert read_table(README, "headlines") == list(headlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in LINK.findall(PAGES[page]):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            assert anchor in anchors(Path(os.path.normpath(target)))


def test_every_command_and_public_name_is_documented():
    manual = "".join(text for page, text in PAGES.items() if page.name != "CHANGELOG.md")
    assert [name for name in COMMANDS if f"mpi-ps {name}" not in manual] == []
    assert [name for name in mpi_ps.__all__ if f"`{name}" not in PAGES[ROOT / "docs/python.md"]] == []
