"""The model of next-item.toml in plain PyTorch, with attributes summed into each item. It prints leave-one-out scores.

usage: torch_histories.py SEQUENCES.gz ATTRIBUTES.json.gz SEED
"""

import gzip
import json
import sys
import time

import psutil
import torch
from torch import nn
from torch.nn import functional

PLACES = 10
DIM = 128
EPOCHS = 12
BATCH = 2048
NEGATIVES = 2048
TEMPERATURE = 0.1
DROPOUT = 0.3
RATE = 3e-3
FIRST_SPREAD = 0.02
PADDING = 0  # Items are numbered from 1.


class Model(nn.Module):
    def __init__(self, attributes: list[list[int]]) -> None:
        super().__init__()
        self.entries = torch.tensor([entry for own in attributes for entry in own])
        self.starts = torch.tensor([0] + [len(own) for own in attributes]).cumsum(0)[:-1]
        self.own_rows = nn.Parameter(FIRST_SPREAD * torch.randn(len(attributes), DIM))
        self.attribute_rows = nn.Parameter(FIRST_SPREAD * torch.randn(int(self.entries.max()) + 1, DIM))
        self.place_weights = nn.Parameter(torch.outer(0.7 ** torch.arange(PLACES), torch.ones(DIM)))

    def forward(self, histories: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The histories' unit queries, and all items."""
        items = self.own_rows + functional.embedding_bag(self.entries, self.attribute_rows, self.starts)
        terms = functional.embedding(histories, items) * self.place_weights * (histories != PADDING).unsqueeze(2)
        return functional.normalize(functional.dropout(terms.sum(1), DROPOUT, self.training)), items


def windows(items: list[int]) -> torch.Tensor:
    """For each item after the first: that item, and then those before it."""
    return torch.tensor([PADDING] * PLACES + items).unfold(0, PLACES + 1, 1)[1:].flip(1)


with gzip.open(sys.argv[1], "rt") as lines, gzip.open(sys.argv[2]) as file:
    users = [list(map(int, line.split()))[1:] for line in lines]
    described = json.load(file)
torch.manual_seed(int(sys.argv[3]))
item_count = 1 + max(max(items) for items in users)
model = Model([described.get(str(item), []) for item in range(item_count)])
optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
all_windows = list(map(windows, users))
examples = torch.cat([own[:-2] for own in all_windows])

for _ in range(EPOCHS):
    for batch in examples[torch.randperm(len(examples))].split(BATCH):
        queries, items = model(batch[:, 1:])
        targets = functional.normalize(items[batch[:, 0]])
        negatives = functional.normalize(items[torch.randint(1, item_count, (NEGATIVES,))])
        logits = torch.column_stack([(queries * targets).sum(1), queries @ negatives.T]) / TEMPERATURE
        optimizer.zero_grad()
        functional.cross_entropy(logits, torch.zeros(len(batch), dtype=torch.long)).backward()
        optimizer.step()
seconds = time.time() - psutil.Process().create_time()

with torch.no_grad():
    tests = torch.stack([own[-1] for own in all_windows])
    queries, items = model.eval()(tests[:, 1:])
    scores = queries @ functional.normalize(items).T
    of_answers = scores.gather(1, tests[:, :1])
    for row, own in zip(scores, users, strict=True):
        row[[PADDING, *own[:-1]]] = -torch.inf
    positions = 1 + (scores > of_answers).sum(1)
    hits = (positions <= 10).float()
quality = [hits.mean().item(), (hits / torch.log2(1.0 + positions)).mean().item()]
print(json.dumps({"train": seconds, "quality": quality}))
