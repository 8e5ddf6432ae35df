"""Trains a config's language model in PyTorch: the same layers, classes, batches, optimiser and schedule.

usage: torch_language.py CONFIG [--set=KEY=VALUE ...]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.inputs import Inputs
from mpi_ps.kinds import kind_for

torch.set_flush_denormal(True)
kind = kind_for(RawConfig(sys.argv[1], [word.removeprefix("--set=") for word in sys.argv[2:]]))
config, settings = kind.config, kind.config.model
job = kind.job(Inputs(Path(config.run.dir)))
torch.manual_seed(config.run.seed)
recurrent, words = settings.kind == "rnnlm", len(job.texts.vocabulary.words)
bounds = getattr(job.model.output, "bounds", np.array([0, words]))
hidden = settings.hidden if recurrent else settings.hidden[0]
table, dropout = nn.Embedding(words + 1, settings.dim), nn.Dropout(settings.dropout)
body = (
    nn.GRU(settings.dim, hidden)
    if recurrent
    else nn.Sequential(nn.Linear(settings.context * settings.dim, hidden), nn.ReLU())
)
top = nn.Linear(hidden, len(bounds) - 1)
outputs = nn.ModuleList(nn.Linear(hidden, int(size)) for size in np.diff(bounds))
nn.init.uniform_(table.weight, -0.1, 0.1)
net = nn.ModuleList([table, dropout, body, top, outputs])
adam = torch.optim.AdamW(net.parameters(), config.optimizer.lr, weight_decay=config.optimizer.weight_decay, fused=True)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, job.total_steps)


def tensors(split: str, examples: np.ndarray) -> tuple:
    batch = job.splits[split].take(examples)
    x, y = torch.tensor(batch.x.contexts.copy()), torch.tensor(batch.y)
    if recurrent:
        x, y = (
            nn.utils.rnn.pack_sequence(t.split(batch.x.lengths.tolist()), enforce_sorted=False) for t in (x[:, 0], y)
        )
        y = y.data
    return x, y, torch.bucketize(y, torch.tensor(bounds), right=True) - 1


def mean_loss(x, y: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    states = body(x._replace(data=dropout(table(x.data))))[0].data if recurrent else body(dropout(table(x).flatten(1)))
    states, order, sizes = dropout(states), classes.argsort(), classes.bincount(minlength=len(outputs)).tolist()
    loss = functional.cross_entropy(top(states), classes, reduction="sum")
    for layer, first, own, targets in zip(
        outputs, bounds, states[order].split(sizes), y[order].split(sizes), strict=False
    ):
        loss = loss + functional.cross_entropy(layer(own), targets - first, reduction="sum")
    return loss / len(y)


start = time.perf_counter()
for step in range(job.total_steps):
    adam.zero_grad()
    mean_loss(*tensors("train", job.batches.examples(step))).backward()
    adam.step()
    schedule.step()
rate = job.total_steps * job.units_per_step / (time.perf_counter() - start)
net.eval()
with torch.no_grad():
    examples = np.arange(len(job.splits["valid"]))
    batches = [tensors("valid", part) for part in np.array_split(examples, len(examples) // config.train.batch)]
    loss = np.average([float(mean_loss(*batch)) for batch in batches], weights=[len(batch[1]) for batch in batches])
torch.save(net.state_dict(), Path(config.run.dir, "model.pt"))
print(json.dumps({"rate": rate, "perplexity": float(np.exp(loss))}))
