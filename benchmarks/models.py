"""Models that the benchmarks name in their configs."""

import numpy as np

import mpi_ps


class Idle(mpi_ps.Model):
    """Computes nothing, so a step is the exchange and the update alone."""

    def __init__(self, data: mpi_ps.DataInfo, size: int) -> None:
        self.params, self.filled = {"weight": mpi_ps.Param((size // 1000, 1000))}, False

    def gradient(self, weights, batch, grads, step):
        if not self.filled:
            grads["weight"][:], self.filled = np.float32(0.01), True
        return 0.0


def torch_mlp():
    from torch import nn

    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    )


def __getattr__(name):
    if name != "TorchMlp":  # Defined on demand: importing PyTorch would add to the other models' memory.
        raise AttributeError(name)
    import torch

    class TorchMlp(mpi_ps.TorchModel):
        def __init__(self, data: mpi_ps.DataInfo) -> None:
            super().__init__(torch_mlp(), torch.nn.CrossEntropyLoss())

    return TorchMlp
