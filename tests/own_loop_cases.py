"""A training script with many variations, which runs with mpi_ps and without. Its argument is a JSON object."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import mpi_ps

DEFAULTS = {"plain": False, "run": "run", "overrides": {}, "optimizer": "AdamW", "noisy": False, "sparse": None}
DEFAULTS |= {"data": "list", "mistake": None, "kill_at": None, "autocast": False, "device": "cpu", "loaders": 0}


class Net(nn.Module):
    """Its wide layer has several slices, and only some batches use `rare`."""

    def __init__(self, options):
        super().__init__()
        self.table = nn.EmbeddingBag(40_000, 4, sparse=bool(options.sparse), padding_idx=0)
        self.fixed = nn.Linear(4, 4, dtype=torch.bfloat16).requires_grad_(False)
        self.wide = nn.Linear(4, 20_000)
        self.rare = nn.Parameter(torch.ones(3, 1))
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.noise = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.2)) if options.noisy else nn.Identity()

    def forward(self, ids):
        bags = self.table(ids) + self.table(ids[:, :1]) + self.fixed.bias.float()
        outputs = self.wide(self.noise(bags)).view(len(ids), 2, -1).mean(2) * self.scale
        is_rare = ids[:, :1] == 1
        return outputs + is_rare * self.rare.sum() * torch.arange(2, device=ids.device) if is_rare.any() else outputs


class Items:
    def __init__(self, count, noisy=False):
        self.ids = torch.randint(40, (count, 3), generator=torch.Generator().manual_seed(count))
        self.ids[:, 1:] *= 999
        self.noisy = noisy

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        ids = self.ids[i]
        return ids[torch.randperm(3)] if self.noisy else ids, ids[0] % 2


class Stream(IterableDataset):
    def __iter__(self):
        items = Items(97)
        return (items[i] for i in range(97))

    def __len__(self):
        return 97


def make_loader(options):
    if options.data == "stream":
        return DataLoader(Stream(), 8)
    if options.data == "shards":
        return DataLoader(mpi_ps.Shards(range(20, 26), lambda count: [Items(count)[i] for i in range(count)]), 15)
    generator = torch.Generator().manual_seed(1)
    items = Items(96 if options.noisy else 97, options.noisy)  # Batch norm needs more than one example.
    return DataLoader(items, 8, shuffle=True, generator=generator, num_workers=options.loaders)


def make_optimizers(model, options):
    dense = [tensor for name, tensor in model.named_parameters() if not (options.sparse and "table" in name)]
    optimizers = [getattr(torch.optim, options.optimizer)(dense, lr=0.02)]
    if options.sparse:
        optimizers.append(getattr(torch.optim, options.sparse)(model.table.parameters(), lr=0.1))
    return optimizers


class PlainJob:
    is_main = True
    rank = 0
    step = 0
    epochs = range
    save = staticmethod(torch.save)
    backward = staticmethod(torch.Tensor.backward)
    clip_grad_norm_ = staticmethod(nn.utils.clip_grad_norm_)

    def __init__(self):
        self.state = {}

    def mean(self, value):
        return value.item()

    def share(self, loader):
        return loader

    def log(self, **scores):
        pass


def make_mistake(mistake, job, model):
    if mistake == "clips alone":
        nn.utils.clip_grad_norm_(model.parameters(), 1)
    elif mistake == "changes a weight":
        model.wide.weight.data.mul_(0.5)
    elif mistake == "exits on one rank" and not job.is_main:
        sys.exit(0)
    elif mistake == "raises on one rank" and not job.is_main:
        raise KeyError("oops")


def main(options):
    torch.manual_seed(0 if options.plain else int(os.environ.get("PMI_RANK", 0)))  # Rank 0's first values count.
    model = Net(options).to(options.device)
    optimizers = make_optimizers(model, options)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizers[0], [1, 2], 0.5)
    loader = make_loader(options)
    job = PlainJob()
    if not options.plain:
        job, model, loader, *_ = mpi_ps.distribute(
            model, loader, scheduler, *optimizers, run_dir=options.run, overrides=options.overrides
        )
    valid = job.share(DataLoader(Items(9), 4))

    def loss_of(batch):
        ids, labels = (tensor.to(options.device) for tensor in batch)
        with torch.autocast("cpu", enabled=options.autocast):
            return nn.functional.cross_entropy(model(ids), labels)

    losses = job.state.setdefault("losses", [])
    for _ in job.epochs(3):
        model.train()
        for number, batch in enumerate(loader, 1):
            loss = loss_of(batch)
            loss.backward() if options.mistake == "backward" else job.backward(loss)
            losses.append(job.mean(loss))
            if job.step == options.kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            make_mistake(options.mistake, job, model)
            if number % 2 == 0 or number == len(loader):
                if not options.sparse:
                    job.clip_grad_norm_(model.parameters(), 0.05)
                for optimizer in optimizers:
                    optimizer.step()
                    if options.mistake != "keeps gradients":
                        model.zero_grad() if len(optimizers) == 1 else optimizer.zero_grad()
        optimizers[0].step()  # As scripts do for what may be left of an accumulation. Here nothing is.
        scheduler.step()
        model.eval()
        with torch.no_grad():
            losses += [job.mean(loss_of(batch)) for batch in valid]
        job.log(valid_loss=losses[-1])
        if options.mistake in ("breaks", "breaks and finishes"):
            break
    if options.mistake == "breaks and finishes":
        job.finish()
    job.save({"losses": torch.tensor(losses), **model.state_dict()}, f"{options.run}.pt")


if __name__ == "__main__":
    main(SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1])))
