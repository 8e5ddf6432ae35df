"""Jobs on a /dev/shm of their own, which may be small, and what they leave there."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support import ENVIRONMENT, errors, finish, kill_tree, mpirun, wait_for

from mpi_ps.cluster.mpi import launcher

PROGRAM = [sys.executable, "-m", "mpi_ps"]


class Sandbox:
    """A mount namespace that a waiting process keeps alive, and a folder for temporary files."""

    def __init__(self, pid, temporary):
        self.pid = pid
        self.shm = Path(f"/proc/{pid}/root/dev/shm")
        self.temporary = temporary

    @contextmanager
    def start(self, *words, **variables):
        command = ["nsenter", f"--target={self.pid}", "--mount", *map(str, words)]
        environment = ENVIRONMENT | {"TMPDIR": str(self.temporary), **variables}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
            try:
                yield process
            finally:
                kill_tree(process)

    def run(self, *words, code=0, **variables):
        with self.start(*words, **variables) as process:
            return finish(process, code)

    def files(self):
        return sorted(path.name for folder in (self.shm, self.temporary) for path in folder.iterdir())


@contextmanager
def sandbox(folder, shm_size):
    script = f"mount -t tmpfs -o size={shm_size} tmpfs /dev/shm && echo mounted && read _"
    command = ["sh", "-c", 'exec unshare --mount sh -c "$0"', script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("a mount namespace cannot be made here")
        (folder / "tmp").mkdir()
        yield Sandbox(holder.pid, folder / "tmp")


@pytest.mark.parametrize("variables", [{}, {"UCX_TLS": "all"}], ids=str)
def test_a_job_runs_with_dockers_4_mb_of_shared_memory_for_each_of_16_ranks(fm, tmp_path, variables):
    with sandbox(tmp_path, "12m") as box:
        box.run(*PROGRAM, "train", "-n", 3, *fm.words(train__epochs=1), **variables)
    assert fm.status()["state"] == "finished"


@pytest.mark.mpi
def test_a_dev_shm_too_small_for_mpi_is_named(fm, tmp_path):
    with sandbox(tmp_path, "1536k") as box:
        [message] = errors(box.run(*mpirun(2), *PROGRAM, "train", *fm.words(), code=2))
    assert "2.1 MB of /dev/shm for 2 ranks" in message


def test_the_ranks_of_a_node_are_counted_under_srun(monkeypatch):
    for name, value in {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "7", "SLURM_GTIDS": "4,5,6"}.items():
        monkeypatch.setenv(name, value)
    assert launcher.local_size() == 3


@pytest.mark.parametrize("victim", ["rank", "outer process"])
@pytest.mark.mpi
def test_kill_9_leaves_none_of_our_files_and_removes_no_others(line, tmp_path, victim):
    with sandbox(tmp_path, "256m") as box:
        (box.shm / "mpich_shm_1234abcd_0").touch()
        (box.temporary / "mpi-ps-other").mkdir()
        others = box.files()
        with box.start(*PROGRAM, "train", "-n", 2, *line.words(**line.endless)) as process:
            wait_for((line.dir / "status.json").exists, seconds=180)
            assert box.files() != others
            psutil.Process(line.rank_pid(1) if victim == "rank" else process.pid).kill()
            finish(process, code=None)
            wait_for(lambda: box.files() == others)


def test_kill_9_of_fit_leaves_no_temporary_folder(tmp_path):
    code = "import mpi_ps; mpi_ps.fit('line', [(1, 2), (2, 3), (3, 1)], {'train.samples': 10**13}, ranks=2)"
    with sandbox(tmp_path, "256m") as box, box.start(sys.executable, "-c", code) as process:
        wait_for(lambda: list(box.temporary.glob("*/run/status.json")), seconds=180)
        process.kill()
        wait_for(lambda: not box.files())
