"""How many threads the numerical libraries use."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def computing_threads(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        # PyTorch has MKL built in, where threadpoolctl does not find it. Under mpirun that would take one thread.
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        stack.enter_context(threadpool_limits(count))
        yield
