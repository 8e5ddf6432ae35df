"""A PyTorch model with a sparse table, shared weights, batch norm and dropout, and randomly augmented data."""

import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import mpi_ps


class Net(nn.Module):
    def __init__(self, noisy=False):
        super().__init__()
        self.table = nn.Embedding(40_000, 4, sparse=True, padding_idx=0)
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)
        self.unused = nn.Linear(1, 1)
        self.last = nn.Linear(4, 2)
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


def with_test():
    return {"train": Items(0), "test": Items(0)}


def augmented():
    return {"train": Items(0.05), "test": Items(0)}


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.register_buffer("turn", torch.tensor([1 + 2j, -0.5j]))
        self.register_buffer("calls", torch.tensor(20_000_001))
        self.register_buffer("fine", torch.tensor([1 + 1e-12, torch.pi], dtype=torch.float64))

    def forward(self, ids, shift):
        assert self.fine[0] == 1 + 1e-12 and self.calls.dtype == torch.int64
        if self.training:
            self.calls += 1
            self.turn += 1j
        return self.layer(shift + ids[:, :1] / 40_000)


class Reused(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.again = nn.Linear(4, 400), nn.Linear(400, 400)  # Large enough to leave on its own.

    def forward(self, ids, shift):
        x = self.first(shift + ids[:, :1] / 40_000)
        for _ in range(2):
            x = checkpoint(self.again, x, use_reentrant=True).tanh()
        return x[:, :2]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.output = nn.Embedding(3, 4, sparse=True), nn.Linear(4, 3)
        self.output.weight = self.table.weight

    def forward(self, ids, shift):
        return self.output(self.table(ids[:, 1] % 2))


class TiedByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(3, 4, sparse=True)

    def forward(self, ids, shift):
        return self.table(ids[:, 1]) @ self.table.weight.T


class Branching(nn.Module):
    """Of its layers, one is never used, and three only for examples that a batch, or a rank's part, may lack."""

    def __init__(self):
        super().__init__()
        self.always = nn.Linear(4, 2)
        self.never = nn.Linear(4, 2)
        self.rare = nn.Linear(4, 2)
        self.wide = nn.Linear(4, 30_000)  # Several slices.
        self.table = nn.Embedding(3, 2, sparse=True)

    def forward(self, ids, shift):
        x = shift + ids[:, :1] / 40_000 + torch.arange(4)
        scores = self.always(x)
        first = (ids[:, :1] == 0) & (ids[:, 1:] == 0)
        if first.any():
            scores = scores + first * (self.rare(x) + self.wide(x)[:, ::29_999])
        second = (ids[:, :1] == 5000) & (ids[:, 1:] == 1)
        if second.any():
            scores = scores + second * self.table(torch.ones_like(ids[:, 1]))
        return scores


class Named(mpi_ps.TorchModel):
    def __init__(self, data, module):
        super().__init__(globals()[module](), nn.CrossEntropyLoss())

    def rows(self, name, batch):
        return batch.x["ids"][:, 1]


class Branched(mpi_ps.TorchModel):
    def __init__(self, data):
        super().__init__(Branching(), nn.CrossEntropyLoss())

    def rows(self, name, batch):
        return [1]


class Noisy(Net):
    def __init__(self):
        super().__init__(noisy=True)


class Recurrent(nn.Module):
    """On a GPU, cuDNN keeps the weights of an LSTM in one block of its own."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(40_000, 4, sparse=True)
        self.lstm = nn.LSTM(4, 8, batch_first=True)
        self.conv = nn.Conv1d(2, 2, 8)

    def forward(self, ids, shift):
        states, _ = self.lstm(self.table(ids))
        return self.conv(states).flatten(1)


class Lagging(nn.Module):
    """The GPU falls behind in the backward pass, so a copy that does not wait for it gets a wrong gradient."""

    def __init__(self):
        super().__init__()
        # Each of the first three is large enough to leave on its own.
        self.layers = nn.ModuleList([nn.Linear(4, 400), nn.Linear(400, 400), nn.Linear(400, 400), nn.Linear(400, 2)])

    def forward(self, ids, shift):
        x = shift + ids[:, :1] / 40_000
        for layer in self.layers:
            x = layer(x).tanh()
            if x.is_cuda and x.requires_grad:
                x.register_hook(self._stall)
        return x

    def _stall(self, gradient):
        assert threading.current_thread() is threading.main_thread(), "hooks call MPI, which may allow no other thread"
        torch.cuda._sleep(5_000_000)  # Cycles: some milliseconds.


class OnDevice(mpi_ps.TorchModel):
    def __init__(self, data, module, device):
        # The weights change no result, but they must follow the module to its device.
        classes = 3 if module == "Tied" else 2
        loss = nn.CrossEntropyLoss(weight=torch.ones(classes))
        super().__init__(globals()[module](), loss, device)

    def rows(self, name, batch):
        return [1] if isinstance(self.module, Branching) else batch.x["ids"]

    def metrics(self, outputs, targets):
        return {"on_gpu": outputs.is_cuda * len(targets), **super().metrics(outputs, targets)}
