"""The MLP of configs/mlp.toml in PyTorch, with DDP under torchrun. usage: FOLDER THREADS SEED OUT.pt"""

import gzip
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from models import torch_mlp


def array(name: str, header: int) -> torch.Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress(Path(sys.argv[1], name).read_bytes()), np.uint8, offset=header))


splits = {
    name: (
        array(f"{name}-images-idx3-ubyte.gz", 16).view(-1, 784) / 255,
        array(f"{name}-labels-idx1-ubyte.gz", 8).long(),
    )
    for name in ("train", "t10k")
}
torch.set_num_threads(int(sys.argv[2]))
torch.set_flush_denormal(True)
torch.manual_seed(int(sys.argv[3]))
rank, ranks, net = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), torch_mlp()
if ranks > 1:
    torch.distributed.init_process_group("gloo")
wrapped = torch.nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True) if ranks > 1 else net
adam, (x, y), epochs = torch.optim.Adam(net.parameters(), fused=True), splits["train"], 10
start = time.perf_counter()
for epoch in range(epochs):
    adam.param_groups[0]["lr"] = 1e-3 * (1 + np.cos(np.pi * epoch / epochs)) / 2
    for batch in torch.randperm(len(x)).split(128):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(wrapped(x[batch[rank::ranks]]), y[batch[rank::ranks]]).backward()
        adam.step()
rate = epochs * len(x) / (time.perf_counter() - start)
if rank == 0:
    x, y = splits["t10k"]
    torch.save(net.state_dict(), sys.argv[4])
    print(json.dumps({"rate": rate, "accuracy": float((net(x).argmax(1) == y).float().mean())}))
if ranks > 1:
    torch.distributed.destroy_process_group()
