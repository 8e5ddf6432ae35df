"""A callback that prints how often rank 0 took the fast kind of step. Importing it starts the count."""

from mpi_ps.engines.ps.dense_steps import DenseSteps
from mpi_ps.engines.ps.sparse.engine import SparseEngine
from mpi_ps.kernels import native

calls = []


def count_calls(owner, name, counts=lambda arguments: True):
    original = getattr(owner, name)

    def counted(*arguments):
        if counts(arguments):
            calls.append(name)
        return original(*arguments)

    setattr(owner, name, counted)


count_calls(DenseSteps, "run")
count_calls(SparseEngine, "run")
# Ranks that divide the classes give the kernel a state array from each of them.
count_calls(native, "train_classes", lambda arguments: len(arguments[0]) > 1)


def report(record):
    print(len(calls), flush=True)
