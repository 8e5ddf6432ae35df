"""Times a config's language model in PyTorch: the same layers, classes, batches and optimiser.

usage: torch_language.py THREADS CONFIG [--set=KEY=VALUE ...]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mpi_ps import jobs
from mpi_ps.config import Draft
from mpi_ps.jobs.base import Inputs

torch.set_num_threads(int(sys.argv[1]))
torch.set_flush_denormal(True)
job_type, config = jobs.checked(Draft(sys.argv[2], [word.removeprefix("--set=") for word in sys.argv[3:]]))
job, settings = job_type(config, Inputs(Path(config.run.dir))), config.model
recurrent, words = settings.kind == "rnnlm", len(job.vocabulary.words)
bounds = getattr(job.model.output, "bounds", np.array([0, words]))
hidden = settings.hidden if recurrent else settings.hidden[0]
table, dropout = nn.Embedding(words + 1, settings.dim), nn.Dropout(settings.dropout)
body = (
    nn.GRU(settings.dim, hidden)
    if recurrent
    else nn.Sequential(nn.Linear(settings.context * settings.dim, hidden), nn.ReLU())
)
top, outputs = (
    nn.Linear(hidden, len(bounds) - 1),
    nn.ModuleList(nn.Linear(hidden, int(size)) for size in np.diff(bounds)),
)
adam = torch.optim.AdamW(nn.ModuleList([table, body, top, outputs]).parameters(), fused=True)


def tensors(step: int) -> tuple:
    batch = job.splits["train"].take(job.batches.examples(step))
    x, y = torch.tensor(batch.x.contexts.copy()), torch.tensor(batch.y)
    if recurrent:
        x, y = (
            nn.utils.rnn.pack_sequence(t.split(batch.x.lengths.tolist()), enforce_sorted=False) for t in (x[:, 0], y)
        )
        y = y.data
    return x, y, torch.bucketize(y, torch.tensor(bounds), right=True) - 1


def learn(x, y: torch.Tensor, classes: torch.Tensor) -> None:
    adam.zero_grad()
    states = body(x._replace(data=dropout(table(x.data))))[0].data if recurrent else body(dropout(table(x).flatten(1)))
    states, order, sizes = dropout(states), classes.argsort(), classes.bincount(minlength=len(outputs)).tolist()
    loss = functional.cross_entropy(top(states), classes, reduction="sum")
    for layer, first, own, targets in zip(
        outputs, bounds, states[order].split(sizes), y[order].split(sizes), strict=False
    ):
        loss = loss + functional.cross_entropy(layer(own), targets - first, reduction="sum")
    (loss / len(y)).backward()
    adam.step()


batches = [tensors(step) for step in range(config.run.stop_at_step + 3)]
for number, batch in enumerate(batches):
    if number == 3:
        start = time.perf_counter()
    learn(*batch)
print(json.dumps({"rate": sum(len(batch[1]) for batch in batches[3:]) / (time.perf_counter() - start)}))
