"""A PyTorch model with a sparse table, shared weights, batch norm and dropout, and randomly augmented data."""

import torch
from torch import nn

import mpi_ps


class Net(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        self.table = nn.Embedding(40_000, 4, sparse=True, padding_idx=0)
        self.first, self.second, self.unused, self.last = (
            nn.Linear(4, 4),
            nn.Linear(4, 4),
            nn.Linear(1, 1),
            nn.Linear(4, 2),
        )
        self.second.weight, self.gain = self.first.weight, nn.Parameter(torch.tensor(1.0))
        self.noise = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.1)) if noisy else nn.Identity()

    def forward(self, ids, shift):
        return self.last(self.noise(self.second(self.first(self.table(ids).sum(1) + shift).tanh()))) * self.gain


class Wrapped(mpi_ps.TorchModel):
    def __init__(self, data, noisy=False):
        super().__init__(Net(noisy), nn.CrossEntropyLoss())

    def rows(self, name, batch):
        return batch.x["ids"]


class Items(torch.utils.data.Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 320

    def __getitem__(self, i):
        return {"ids": torch.tensor([i % 8 * 5000, i % 3]), "shift": torch.randn(4) * self.noise}, int(i % 8 < 4)


def plain():
    return Items(0)


def augmented():
    return {"train": Items(0.05), "test": Items(0)}
