"""An ordinary PyTorch script, which tells whether a row of digits starts with a larger one than it ends with."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

EPOCHS = 3
ACCUMULATION = 2
WARM_UP = 10


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 16, padding_idx=0)
        self.recurrent = nn.GRU(16, 32, batch_first=True)
        self.output = nn.Linear(32, 2)

    def forward(self, digits, lengths):
        states, _ = self.recurrent(self.embedding(digits))
        return self.output(states[torch.arange(len(digits)), lengths - 1])


def collate(rows):
    labels = torch.tensor([int(row[0] > row[-1]) for row in rows])
    return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows]), labels


torch.manual_seed(0)
data = [torch.randint(1, 11, (length,)) for length in torch.randint(2, 9, (1000,)).tolist()]
loader = DataLoader(data, 25, shuffle=True, collate_fn=collate, generator=torch.Generator().manual_seed(0))
model = Reader()
matrices = [tensor for tensor in model.parameters() if tensor.ndim > 1]
biases = [tensor for tensor in model.parameters() if tensor.ndim == 1]
optimizer = torch.optim.AdamW([{"params": matrices}, {"params": biases, "weight_decay": 0}], lr=0.01)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / WARM_UP))

for epoch in range(EPOCHS):
    for number, (digits, lengths, labels) in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(digits, lengths), labels) / ACCUMULATION
        loss.backward()
        if number % ACCUMULATION == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    print(f"epoch {epoch} is done")
torch.save(model.state_dict(), "reader.pt")
