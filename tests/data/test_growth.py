"""What a preparation asks of the file system and of the network grows at most linearly with the ranks."""

import json

import numpy as np
import pytest
from support import ROOT, python

# Threads stand in for ranks. It has a process of its own, since an audit hook cannot be removed.
COUNTING = """
import json, pickle, sys
from pathlib import Path
from support import Threads, on_threads
from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.inputs import Inputs
from mpi_ps.kinds import kind_for

config, raw = sys.argv[1:]
operations, gathered = [], []

def note(event, arguments):
    is_file_operation = event == "open" or event.startswith("os.")
    if is_file_operation and arguments and str(Path(raw).parent) in str(arguments[0]):
        operations.append(event)

def counting(collective):
    def counted(self, *arguments):
        received = collective(self, *arguments)
        if self.rank == 0:
            gathered.append(len(pickle.dumps(received)))
        return received
    return counted

Threads.allgather = counting(Threads.allgather)
Threads.broadcast = counting(Threads.broadcast)
sys.addaudithook(note)
counts = []
for ranks in (4, 8, 16, 32):
    run_dir = Path(raw).with_name(f"run-{ranks}")
    operations.clear()
    gathered.clear()
    raw_config = RawConfig(config, {"data.path": raw, "run.dir": run_dir})
    on_threads(ranks, lambda job_ranks: kind_for(raw_config).job(Inputs(run_dir, job_ranks)))
    counts.append((len(operations), sum(gathered)))
print(json.dumps(counts))
"""


@pytest.mark.parametrize(
    ("kind", "header", "pattern"),
    [("line", "", "n%d n%d %d"), ("word2vec", "", "w%d w%d w%d"), ("fm", "site,ad,click", "s%d,a%d,%d")],
)
def test_file_operations_and_gathered_bytes_grow_linearly_with_the_ranks(tmp_path, kind, header, pattern):
    rows = np.random.default_rng(0).integers([0, 0, 1], [2000, 2000, 3], size=(30_000, 3))
    np.savetxt(tmp_path / "raw.txt", rows, pattern, header=header, comments="")
    counts = json.loads(python("-c", COUNTING, ROOT / f"configs/{kind}.toml", tmp_path / "raw.txt").out)
    for on_4, on_8, on_16, on_32 in zip(*counts, strict=True):
        # Each doubling adds twice as much as the last to what is linear, and four times as much to what is square.
        assert 0 < on_32 - on_16 < 2.5 * (on_16 - on_8), (on_4, on_8, on_16, on_32)
