"""Jobs whose two ranks are different NFS clients. Run these as:  scripts/test-nfs pytest tests/cluster/nfs"""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import ENVIRONMENT, ROOT, Run, assert_same_bits, cli, errors, finish, kill_tree, mpirun, wait_for

pytestmark = pytest.mark.skipif(
    not os.environ.get("MPI_PS_TEST_NFS"), reason="needs root and two NFS clients: run it under scripts/test-nfs"
)

SERVER = Path("/mnt/server")  # The shared folder itself, seen through no client's cache.
PREPARATIONS = 20


@contextmanager
def on_clients(*command, ranks=2, first=0):
    """Runs in the shared folder. Rank 0 is on client `first`, and rank 1 on the other."""
    words = [*mpirun(ranks), "on-client", *map(str, command)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, env=ENVIRONMENT | {"FIRST_CLIENT": str(first)}, **pipes) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def started(*words, **options):
    return on_clients(sys.executable, "-m", "mpi_ps", *words, **options)


def shared_cli(*words, code=0, **options):
    with started(*words, **options) as process:
        return finish(process, code)


def on_share(run, name):
    """Returns the run as the server sees it, and the words that train it on the clients."""
    run.settings |= {"cluster__ranks_per_node": 1}
    shared = Run(run.kind, SERVER / name, **run.settings)
    return shared, ["train", *shared.words(run__dir=name)]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edge_lines(random):
    return [f"n{source} n{target}" for source, target in random.integers(5000, size=(40_000, 2))]


def text_lines(random):
    return [" ".join(f"w{word}" for word in line) for line in random.zipf(1.3, size=(4000, 10))]


def table_lines(random):
    rows = random.integers([300, 50, 90, 2], size=(10_000, 4))
    return ["site,ad,age,click", *(f"s{site},a{ad},{age},{click}" for site, ad, age, click in rows)]


PREPARING = """
import sys
from pathlib import Path
from mpi_ps.workflows import prepare

prepare.is_launched = lambda: True  # Else only the first call of a process would be shared among the ranks.
config, raw, count = sys.argv[1:]
for number in range(int(count)):
    prepare.prepare(Path(config), Path(f"{raw}.{number}"), [f"data.path={raw}"])
"""


@pytest.mark.parametrize(
    ("kind", "raw", "lines"),
    [("line", "graph.txt", edge_lines), ("word2vec", "corpus.txt", text_lines), ("fm", "table.csv", table_lines)],
    ids=["graph", "corpus", "table"],
)
def test_every_preparation_has_the_bytes_of_a_local_one(tmp_path, kind, raw, lines):
    config = ROOT / "configs" / f"{kind}.toml"
    (SERVER / raw).write_text("\n".join(lines(np.random.default_rng(0))) + "\n")
    cli("prepare", config, tmp_path / "local", f"--set=data.path={SERVER / raw}", cwd=tmp_path)
    with on_clients(sys.executable, "-c", PREPARING, config, raw, PREPARATIONS) as process:
        finish(process)
    local = files_in(tmp_path / "local")
    wrong = [number for number in range(PREPARATIONS) if files_in(SERVER / f"{raw}.{number}") != local]
    assert not wrong


def test_the_main_job_goes_from_raw_edges_to_exported_vectors(communities, tmp_path):
    for name in ("edges.txt", "labels.txt"):
        (SERVER / name).write_bytes((communities / name).read_bytes())
    shared_cli("train", ROOT / "configs/line.toml", "--set", "data.path=edges.txt", "--set", "run.dir=runs/g")
    scores = shared_cli("eval", "runs/g", "--labels", "labels.txt", ranks=0, first=1)
    shared_cli("export", "runs/g", "vectors.txt", ranks=0, first=1)
    cli("export", SERVER / "runs/g", tmp_path / "vectors.txt")
    assert float(dict(map(str.split, scores.out.splitlines()))["micro_f1"]) > 0.9
    assert (SERVER / "vectors.txt").read_text().startswith("600 128\n")
    assert (SERVER / "vectors.txt").read_bytes() == (tmp_path / "vectors.txt").read_bytes()


def test_a_table_model_trains_and_predicts_as_on_a_local_disk(fm, visits, tmp_path):
    shared, words = on_share(fm, "clicks")
    shared_cli(*words, "--set=checkpoint.every=20", "--set=cluster.update_log=disk")
    shared_cli("predict", "clicks", "--data", visits / "test.csv", "-o", "chances.csv", first=1)
    fm.train(2, checkpoint__every=20, cluster__update_log="disk")
    cli("predict", fm.dir, "--data", visits / "test.csv", "-o", tmp_path / "chances.csv")
    assert_same_bits(shared.arrays(), fm.arrays())
    assert (SERVER / "chances.csv").read_bytes() == (tmp_path / "chances.csv").read_bytes()


def test_both_clients_label_shards_and_a_second_command_labels_only_the_missing_one(classify, questions, tmp_path):
    classify.train()
    cli("export", classify.dir, SERVER / "classifier.bin")
    lines = (questions / "test.txt").read_text().splitlines(keepends=True)
    (SERVER / "shards").mkdir()
    for number in range(3):
        (SERVER / f"shards/part-{number}.txt").write_text("".join(lines[number::3]))
    words = ["predict", "classifier.bin", "--data", "shards", "-o", "labelled"]
    shared_cli(*words)
    min((SERVER / "labelled").glob("part-*")).unlink()
    assert "1 of 3 shards" in shared_cli(*words, first=1).err
    cli(*words[:-1], tmp_path / "labelled", cwd=SERVER)
    expected = {path.name: path.read_bytes() for path in (tmp_path / "labelled").glob("part-*")}
    assert {path.name: path.read_bytes() for path in (SERVER / "labelled").glob("part-*")} == expected
    assert len(expected) == 3


def test_a_killed_job_resumes_with_the_clients_swapped_and_ends_with_the_same_bits(line):
    line.settings |= {"train__samples": 4_000_000, "checkpoint__every": 10}
    shared, words = on_share(line, "killed")
    with started(*words) as process:
        wait_for(lambda: len(shared.checkpoints()) > 1, 200)
        os.kill(shared.rank_pid(1), signal.SIGKILL)
        assert finish(process, None).returncode
    assert shared.status()["state"] != "finished"
    assert "resuming from" in shared_cli(*words, first=1).err
    line.train(2)
    assert_same_bits(shared.arrays(), line.arrays())
    assert [record["step"] for record in shared.metrics()] == [record["step"] for record in line.metrics()]


def test_a_job_keeps_a_second_one_out_and_obeys_a_stop_file_from_the_other_client(line):
    line.settings |= line.endless
    shared, words = on_share(line, "stopped")
    with started(*words) as first:
        wait_for(lambda: (shared.dir / "status.json").exists() and shared.status()["state"] == "running", 200)
        [refusal] = errors(shared_cli(*words, ranks=0, first=1, code=2))
        assert "is in use by another job" in refusal and "on client0" in refusal
        with on_clients("touch", "stopped/stop", ranks=0, first=1) as touch:
            finish(touch)
        assert "stopped by the file stop" in finish(first, 75).err
    assert shared.checkpoints()
    assert {path.name for path in shared.dir.glob("[cjs]*")} == {"checkpoints", "status.json"}
