"""A DLRM on random clicks. As a script it trains with plain PyTorch or with mpi_ps, and prints each step's seconds.

usage: dlrm.py {plain,mpi_ps} ROWS FOLDER
"""

import json
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

import mpi_ps

TABLES = 8
DIM = 16
NUMBERS = 13
BATCH = 2048
STEPS = 50
RATE = 0.01


class Dlrm(nn.Module):
    def __init__(self, rows: int, device: str) -> None:
        super().__init__()
        self.length = rows // TABLES
        self.tables = nn.ModuleList(nn.Embedding(self.length, DIM, sparse=True, device=device) for _ in range(TABLES))
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 256), nn.ReLU(), nn.Linear(256, DIM), nn.ReLU())
        pairs = (TABLES + 1) ** 2
        self.top = nn.Sequential(
            nn.Linear(DIM + pairs, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 2)
        )

    def forward(self, numbers: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        vectors = torch.stack([dense, *(table(ids[:, i] % self.length) for i, table in enumerate(self.tables))], 1)
        return self.top(torch.cat([dense, (vectors @ vectors.mT).flatten(1)], 1))


class Clicks:
    """Each batch is drawn when it is asked for, so that the data takes neither time nor memory."""

    def __len__(self) -> int:
        return STEPS * BATCH

    def __getitem__(self, i: int) -> int:
        return i

    def __getitems__(self, indices: list[int]) -> list[int]:
        return indices

    def collate_fn(self, indices: list[int]) -> tuple:
        count = len(indices)
        return (torch.randn(count, NUMBERS), torch.randint(1 << 40, (count, TABLES))), torch.randint(2, (count,))


class DlrmModel(mpi_ps.TorchModel):
    def __init__(self, data: mpi_ps.DataInfo, rows: int) -> None:
        super().__init__(Dlrm(rows, "meta"), nn.CrossEntropyLoss())

    def rows(self, name: str, batch: mpi_ps.Batch):
        return batch.x[1][:, int(name.split(".")[1])] % self.module.length


def main(tool: str, rows: int, folder: str) -> None:
    model = Dlrm(rows, "meta" if tool == "mpi_ps" else "cpu")
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    loader = DataLoader(Clicks(), BATCH, collate_fn=Clicks().collate_fn)
    epochs = range(1)
    backward = torch.Tensor.backward
    if tool == "mpi_ps":
        overrides = {"cluster.servers": 1}
        job, model, optimizer, loader = mpi_ps.distribute(model, optimizer, loader, run_dir=folder, overrides=overrides)
        epochs = job.epochs(1)
        backward = job.backward
    times = []
    for _ in epochs:
        for inputs, labels in loader:
            backward(nn.functional.cross_entropy(model(*inputs), labels))
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.perf_counter())
    print(json.dumps(torch.tensor(times, dtype=torch.float64).diff().tolist()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
