"""Averages a gradient and takes an Adam step. usage: mpirun ... exchange.py numpy SIZE, or torchrun ... torch SIZE"""

import json
import sys
import time

import numpy as np

size = int(sys.argv[2])
if sys.argv[1] == "numpy":
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    own, g, w, m, v, scratch = np.full((6, size), 0.01, np.float32)

    def step(t: int) -> None:
        MPI.COMM_WORLD.Allreduce(own, g)
        np.multiply(g, 0.1 / MPI.COMM_WORLD.size, out=g)
        np.add(np.multiply(m, 0.9, out=m), g, out=m)
        np.multiply(np.square(g, out=g), 0.1, out=g)
        np.add(np.multiply(v, 0.999, out=v), g, out=v)
        np.add(np.sqrt(v, out=scratch), 1e-8, out=scratch)
        np.multiply(np.divide(m, scratch, out=scratch), 1e-3 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t), out=scratch)
        np.subtract(w, scratch, out=w)
else:
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    rank, weight = torch.distributed.get_rank(), torch.nn.Parameter(torch.zeros(size))
    weight.grad = torch.full((size,), 0.01)
    adam = torch.optim.Adam([weight], fused=True)

    def step(t: int) -> None:  # What DDP does after the backward pass, in its buckets of 25 MB.
        for work in [torch.distributed.all_reduce(part.div_(2), async_op=True) for part in weight.grad.split(25 << 18)]:
            work.wait()
        adam.step()


times = []
for t in range(1, 16):
    start = time.perf_counter()
    step(t)
    times.append(time.perf_counter() - start)
if rank == 0:
    print(json.dumps({"seconds": float(np.median(times))}))
