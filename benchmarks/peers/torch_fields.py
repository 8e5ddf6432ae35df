"""DeepFM in plain PyTorch, on a CSV whose columns are all categories: torch_fields.py TRAIN TEST LABEL SEED.

It makes one pass with the layers of deepfm.toml. It prints when it had trained, and then its test scores.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch

DIM, BATCH, TABLE_RATE, DENSE_RATE = 16, 1024, 0.05, 0.001


class DeepFm(torch.nn.Module):
    def __init__(self, rows: int, fields: int) -> None:
        super().__init__()
        self.table = torch.nn.Embedding(rows, DIM + 1, sparse=True)
        torch.nn.init.normal_(self.table.weight, std=0.01)
        first, second, last = torch.nn.Linear(fields * DIM, 256), torch.nn.Linear(256, 128), torch.nn.Linear(128, 1)
        self.dense = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        vectors, linear = self.table(rows).split([DIM, 1], dim=2)
        pairs = (vectors.sum(dim=1) ** 2 - (vectors**2).sum(dim=1)).sum(dim=1) / 2
        return linear.sum(dim=(1, 2)) + pairs + self.dense(vectors.flatten(1)).squeeze(1)


train_path, test_path, label, seed = sys.argv[1:]
torch.manual_seed(int(seed))
table = pd.read_csv(train_path, engine="pyarrow")
labels = torch.tensor(table.pop(label).to_numpy(), dtype=torch.float32)
coded = {name: pd.factorize(column) for name, column in table.items()}
starts = 1 + np.cumsum([0, *(len(values) + 1 for _, values in coded.values())])  # Before each, a row for the unknown.
inputs = torch.tensor(np.column_stack([codes for codes, _ in coded.values()]) + starts[:-1])

model = DeepFm(starts[-1], len(coded))
optimisers = [
    torch.optim.Adagrad(model.table.parameters(), TABLE_RATE, eps=1 / BATCH),
    torch.optim.Adam(model.dense.parameters(), DENSE_RATE, fused=True),
]
started = time.time()
for batch in torch.randperm(len(inputs)).split(BATCH):
    torch.nn.functional.binary_cross_entropy_with_logits(model(inputs[batch]), labels[batch]).backward()
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
trained = time.time()

from sklearn.metrics import log_loss, roc_auc_score  # noqa: E402

test = pd.read_csv(test_path, engine="pyarrow")
codes = np.column_stack([values.get_indexer(test[name]) for name, (_, values) in coded.items()])
with torch.no_grad():
    chances = torch.cat([model(rows) for rows in torch.tensor(codes + starts[:-1]).split(8192)]).sigmoid()
scores = [roc_auc_score(test[label], chances), log_loss(test[label], chances)]
print(json.dumps({"trained_at": trained, "rate": len(inputs) / (trained - started), "scores": scores}))
