"""Running the program as a user does, and reading what it left."""

import json
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import psutil
import pytest

from mpi_ps.checkpoint.reader import checkpoint_folders
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.cluster.supervision.heartbeats import last_beats
from mpi_ps.data.corpus.settings import CorpusSettings
from mpi_ps.data.corpus.tokens import prepare_corpus
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.graph.adjacency import arcs
from mpi_ps.data.graph.build import prepare_graph
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.prepared import split_names, write_prepared

ROOT = Path(__file__).parents[1]
TIMEOUT = 240
os.environ["MPI_PS_ALLOW"] = (
    "plugins,torch_plugins,torch_items,examples.own_model"  # For stored runs of the tests' own models.
)
FRESH_RANKS = bool(os.environ.get("MPI_PS_TEST_FRESH"))  # Each then has its own hash seed, and is bound to a core.
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)]),
    "OPENBLAS_NUM_THREADS": "1",  # Idle BLAS threads spin at start-up.
    "PYTHONDONTWRITEBYTECODE": "",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@cache
def mpirun(ranks):
    return launcher.mpirun(ranks) if ranks else []


def kill_tree(process):
    with suppress(psutil.Error):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.Error):
                member.send_signal(signal.SIGKILL)


@contextmanager
def started(*words, ranks=0, env=None, cwd=None):
    """Python with these arguments, under mpirun unless ranks is 0."""
    command = [*mpirun(ranks), sys.executable, *map(str, words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT | (env or {}), cwd=cwd, **pipes) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def finish(process, code=0):
    process.out, process.err = process.communicate(timeout=TIMEOUT)
    # On a busy machine MPICH's launcher may report how the other ranks died, in place of the code of the abort.
    overtaken = process.returncode in (signal.SIGKILL, signal.SIGABRT) and f"Abort({code})" in process.err
    assert code in (None, process.returncode) or overtaken, f"exit {process.returncode}\n{process.out}\n{process.err}"
    return process


def python(*words, code=0, **options):
    with started(*words, **options) as process:
        return finish(process, code)


@cache
def zygote(with_torch=False):
    """The folder and the process are returned to keep them alive."""
    folder, pipes = TemporaryDirectory(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = [ROOT / "tests/zygote.py", Path(folder.name, "socket")]
    environment = ENVIRONMENT | ({"WITH_TORCH": "1"} if with_torch else {})
    server = subprocess.Popen([sys.executable, *words], env=environment, **pipes)
    assert select.select([server.stdout], [], [], TIMEOUT)[0] and server.stdout.readline() == b"ready\n"
    return words, folder, server


def cli(*words, code=0, ranks=0, env=None, cwd=None):
    """Ranks that are meant to fail start afresh, since the launcher has to see them die."""
    if FRESH_RANKS and ranks > 1:
        env = {"HYDRA_BINDING": "core", "PYTHONHASHSEED": "random"} | (env or {})
    fresh = env or not words or (ranks and code not in (0, 75))
    with_torch = any("=torch_" in str(word) for word in words)
    program = ["-m", "mpi_ps"] if fresh else ["-S", *zygote(with_torch)[0]]
    return python(*program, *words, code=code, ranks=ranks, env=env, cwd=cwd)


def torch_script(path, *words, code=0, ranks=0, cwd=None):
    """Like `cli`, for a script that uses PyTorch."""
    fresh = FRESH_RANKS or (ranks and code not in (0, 75, None))
    program = [] if fresh else ["-S", *zygote(True)[0]]
    return python(*program, path, *words, code=code, ranks=ranks, cwd=cwd)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class Run:
    """A run folder and its settings. Keyword arguments name keys with __ for the dot."""

    def __init__(self, kind, folder, **settings):
        self.kind, self.dir, self.settings = kind, folder, settings

    @property
    def endless(self):
        return {"train__samples": 10**13} if self.kind == "line" else {"train__epochs": 10**8}

    def fork(self, name, **settings):
        return Run(self.kind, self.dir.with_name(name), **self.settings | settings)

    def words(self, **settings):
        values = {"run__dir": self.dir, "run__log_every": 10} | self.settings | settings
        sets = [f"--set={key.replace('__', '.')}={value}" for key, value in values.items()]
        return [ROOT / "configs" / f"{self.kind}.toml", *sets]

    def start(self, ranks=0, env=None, **settings):
        return started("-m", "mpi_ps", "train", *self.words(**settings), ranks=ranks, env=env)

    def train(self, ranks=0, code=0, env=None, **settings):
        return cli("train", *self.words(**settings), code=code, ranks=ranks, env=env)

    def checkpoints(self):
        return checkpoint_folders(self.dir)

    def arrays(self, folder=None):
        """Every array of a checkpoint, read by h5py alone."""
        found = {}
        with h5py.File((folder or self.checkpoints()[0]) / "index.h5") as file:
            file.visititems(
                lambda name, item: found.update({name: item[:]}) if getattr(item, "is_virtual", 0) else None
            )
        return found

    def metrics(self):
        return [json.loads(line) for line in (self.dir / "metrics.jsonl").read_text().splitlines()]

    def status(self):
        return json.loads((self.dir / "status.json").read_text())

    def score(self, *words):
        return json.loads(cli("eval", self.dir, "--json", *words).out)

    def rank_pid(self, rank):
        return wait_for(lambda: last_beats(self.dir).get(rank))["pid"]


TRAIN_IN_TURN = """
import json, sys
import mpi_ps

for config, *words in json.loads(sys.argv[1]):
    mpi_ps.train(config, [word.removeprefix("--set=") for word in words])
"""


def train_in_turn(ranks, *jobs):
    """Trains several jobs, each given by `Run.words`, in one start of the ranks."""
    return python("-c", TRAIN_IN_TURN, json.dumps(jobs, default=str), ranks=ranks)


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def finite_differences(function, values, step=1e-5):
    gradient = np.zeros_like(values)
    for at in np.ndindex(values.shape):
        move = np.zeros_like(values)
        move[at] = step
        gradient[at] = (function(values + move) - function(values - move)) / (2 * step)
    return gradient


def errors(process):
    return [line for line in process.err.splitlines() if line.startswith("mpi-ps: error")]


class Threads(Ranks):
    """One of some threads that stand in for ranks."""

    def __init__(self, rank, board, barrier):
        super().__init__(threads=1)
        self.rank = rank
        self.size = len(board)
        self.board = board
        self.barrier = barrier

    def _swap(self, value):
        self.board[self.rank] = value
        self.barrier.wait()
        everyones = list(self.board)
        self.barrier.wait()
        return everyones

    def attempt(self, work):
        result = failure = None
        try:
            result = super().attempt(work)
        except Exception as error:
            failure = error
        for error in filter(None, self._swap(failure)):
            raise error
        return result

    def broadcast(self, value, root=0):
        return pickle.loads(self._swap(pickle.dumps(value))[root])

    def allgather(self, value):
        return list(map(pickle.loads, self._swap(pickle.dumps(value))))

    def gather(self, value):
        everyones = self.allgather(value)
        return everyones if self.is_root else []

    def deliver(self, outgoing):
        everyones = self._swap({rank: pickle.dumps(value) for rank, value in outgoing.items()})
        return {sender: pickle.loads(sent[self.rank]) for sender, sent in enumerate(everyones) if self.rank in sent}


def on_threads(ranks, work):
    """Rank 0's result of `work(job_ranks)`."""
    board, barrier = [None] * ranks, threading.Barrier(ranks, timeout=TIMEOUT)
    with ThreadPoolExecutor(ranks) as pool:
        return next(pool.map(work, [Threads(i, board, barrier) if ranks > 1 else None for i in range(ranks)]))


def prepared_corpus(folder, pattern, ranks=1, memory=10**9):
    build = partial(prepare_corpus, files_of(str(folder / pattern)), CorpusSettings(path=""))
    return on_threads(ranks, lambda job_ranks: write_prepared(folder / ".prepared", "corpus", build, job_ranks, memory))


def prepared_graph(patterns, folder, ranks=1, memory=10**9, **settings):
    options = GraphSettings(path=list(map(str, patterns)) if isinstance(patterns, list) else str(patterns), **settings)
    build = partial(prepare_graph, files_of(options.path), options)
    return on_threads(ranks, lambda job_ranks: write_prepared(folder, "graph", build, job_ranks, memory))


def edges_of(graph):
    """The ids, and {(source, target): weight}."""
    ids, found = split_names(graph["ids"]), {}
    for pairs, weights in arcs(graph):
        for i, (source, target) in enumerate(pairs):
            found[ids[source], ids[target]] = 1 if weights is None else pytest.approx(weights[i])
    return set(ids), found
