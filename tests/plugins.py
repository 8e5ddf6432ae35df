"""Models, rules and callbacks of a user's own, which tests name in configs."""

import os
import sys
import time
from pathlib import Path

import numpy as np

import mpi_ps
from examples.own_model import SoftmaxRegression
from mpi_ps.cluster.mpi import launcher


class Counting(mpi_ps.Model):
    """Notes the examples that it sees, and when. Its loss is an example's number."""

    def __init__(self, data, folder, slow=0.0):
        self.params, self.log = {"w": mpi_ps.Param((1,))}, Path(folder, f"seen-{launcher.rank()}")
        self.delay = slow if launcher.rank() == 0 else 0

    def gradient(self, weights, batch, grads, step):
        time.sleep(self.delay)
        with self.log.open("a") as log:
            print(step.number, time.time(), *batch.index, file=log)
        grads["w"][:] = -batch.size
        return batch.index.sum()

    def evaluate(self, weights, batch):
        return {"loss": batch.index.sum()}


class Faulty(SoftmaxRegression):
    """Rank 1 misbehaves from step 30 on."""

    def __init__(self, data, fault):
        super().__init__(data)
        self.fault = fault

    def gradient(self, weights, batch, grads, step):
        loss = super().gradient(weights, batch, grads, step)
        if launcher.rank() == 1 and step.number == 30:
            {
                "raise": lambda: 1 / 0,
                "exit": lambda: sys.exit(0),
                "kill": lambda: os.kill(os.getpid(), 9),
                "sleep": lambda: time.sleep(1e6),
                "spin": lambda: spin(1e6),
                "slow": lambda: spin(7),
                "poison": lambda: grads["bias"].fill(np.nan),
            }[self.fault]()
        return loss


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


class Halving(mpi_ps.Consistency):
    def weight(self, staleness):
        return 0.5


def stop_at_50(record):
    return record["step"] >= 50


class WithErrors(SoftmaxRegression):
    def evaluate(self, weights, batch):
        scores = super().evaluate(weights, batch)
        return scores | {"rmse": scores["loss"], "badness": scores["loss"]}


class Lookup(mpi_ps.Model):
    """Its inputs are ids."""

    def __init__(self, data):
        self.params = {"table": mpi_ps.Param((20, 1), "gaussian", sparse=True)}

    def lookups(self, batch):
        return {"table": batch.x}

    def predict(self, weights, batch):
        return weights["table"].sum(axis=1)

    def gradient(self, weights, batch, grads, step):
        grads["table"][:] = (self.predict(weights, batch) - batch.y[:, None])[:, None]
        return 0.0


def id_pairs():
    return [(np.array([i, 19 - i]), float(i % 2)) for i in range(20)]


class Largest(mpi_ps.Score):
    def __init__(self, value):
        self.largest = value

    def __add__(self, other):
        return Largest(max(self.largest, other.largest))

    def value(self):
        return self.largest


class WithWorst(SoftmaxRegression):
    directions = {"worst": "min"}

    def evaluate(self, weights, batch):
        misses = 1 - self.predict(weights, batch)[range(batch.size), batch.y]
        return super().evaluate(weights, batch) | {"worst": Largest(misses.max())}
