"""Forks `mpi-ps` from a process that has done the slow imports, which would be most of a short test's time.

Each line of input asks for one command, and is answered with its exit code.
"""

import gc
import json
import os
import sys
from importlib import import_module

from mpi_ps.cli import main
from mpi_ps.kinds import KINDS, kind_named

for name in ("mpi_ps.workflows.train", "sklearn.linear_model", "sklearn.metrics", "scipy.stats"):
    import_module(name)
for name in KINDS:
    kind_named(name)
assert "mpi4py.MPI" not in sys.modules, "MPI does not survive a fork"
gc.freeze()

for line in sys.stdin:
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    sys.argv[1:], sys.path[0], outputs = json.loads(line)
    os.chdir(sys.path[0])
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    sys.exit(main())
