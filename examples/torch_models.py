"""PyTorch models on the parameter server; docs/pytorch.md has the commands."""

import os
from pathlib import Path

import numpy as np
from torch import nn

import mpi_ps

ORDER = 5


class ConvNet(mpi_ps.TorchModel):
    """For images of one channel, with batch normalisation."""

    def __init__(self, data: mpi_ps.DataInfo, device: str = "cpu") -> None:
        height, width = data.shape
        stages = [
            nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2))
            for before, after in [(1, 16), (16, 32)]
        ]
        head = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * (height // 4) * (width // 4), data.outputs)]
        super().__init__(nn.Sequential(nn.Unflatten(1, (1, height)), *stages, *head), nn.CrossEntropyLoss(), device)


class Ngrams:
    """A data set of (the words before, the next word). `classes` tells the model its size."""

    def __init__(self, path: Path) -> None:
        words = ["</s>"] * (ORDER - 1) + path.read_text(encoding="utf-8").replace("\n", " </s> ").split()
        self.classes, self.tokens = np.unique(words, return_inverse=True)

    def __len__(self) -> int:
        return len(self.tokens) - ORDER + 1

    def __getitem__(self, i: int) -> tuple[np.ndarray, int]:
        return self.tokens[i : i + ORDER - 1], self.tokens[i + ORDER - 1]


def ngrams() -> Ngrams:
    return Ngrams(Path(os.environ["TEXT"]))


class NgramModel(mpi_ps.TorchModel):
    """Only the rows of the embedding that a batch uses are read and updated."""

    def __init__(self, data: mpi_ps.DataInfo, dim: int = 64, hidden: int = 256, device: str = "cpu") -> None:
        table = nn.Embedding(data.outputs, dim, sparse=True)
        body = [nn.Flatten(), nn.Linear(data.features * dim, hidden), nn.Tanh(), nn.Linear(hidden, data.outputs)]
        super().__init__(nn.Sequential(table, *body), nn.CrossEntropyLoss(), device)

    def metrics(self, outputs, targets):
        return {"log_perplexity": float(self.loss(outputs, targets)) * len(targets)}
