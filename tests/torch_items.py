"""PyTorch models and data of the kinds that people bring: ragged, streamed, partly frozen, or from Hugging Face."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

import mpi_ps

WORDS = 30


def rows(count=64):
    random = torch.Generator().manual_seed(count)
    lengths = torch.randint(2, 7, (count,), generator=random).tolist()
    words = [torch.randint(1, WORDS, (length,), generator=random) for length in lengths]
    return [{"input_ids": own, "attention_mask": torch.ones_like(own), "label": int(own[0] % 2)} for own in words]


def collate(items):
    padded = {key: pad_sequence([item[key] for item in items], True) for key in ("input_ids", "attention_mask")}
    return padded, torch.tensor([item["label"] for item in items])


class Stream(IterableDataset):
    def __iter__(self):
        return iter(rows())


def ragged():
    return {"train": rows(), "valid": rows(40)}


def collated():
    return {split: DataLoader(items, collate_fn=collate) for split, items in ragged().items()}


def streamed():
    return Stream()


def sharded():
    return mpi_ps.Shards(range(10, 16), rows, lanes=4)


class Bag(nn.Module):
    def __init__(self, device=None):
        super().__init__()
        self.table = nn.Embedding(WORDS, 8, padding_idx=0, sparse=True, device=device)
        self.frozen = nn.Linear(8, 8, dtype=torch.bfloat16).requires_grad_(False)
        self.output = nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        words = self.table(input_ids).sum(1)
        return self.output(words @ self.frozen.weight.float() / attention_mask.sum(1, keepdim=True))


class BagModel(mpi_ps.TorchModel):
    def __init__(self, data, table_device=None):
        super().__init__(Bag(table_device), nn.CrossEntropyLoss())

    def rows(self, name, batch):
        return batch.x["input_ids"]

    def metrics(self, outputs, targets):
        return {"batch": len(targets) ** 2}


def tiny_gpt(task):
    import transformers

    config = transformers.GPT2Config(vocab_size=WORDS, n_positions=8, n_embd=8, n_layer=1, n_head=2, pad_token_id=0)
    torch.manual_seed(0)
    return getattr(transformers, task)(config)


def texts():
    return [{"input_ids": row["input_ids"], "labels": row["input_ids"]} for row in rows()]


class Writer(mpi_ps.TorchModel):
    def __init__(self, data):
        super().__init__(tiny_gpt("GPT2LMHeadModel"))


class Sorter(mpi_ps.TorchModel):
    def __init__(self, data):
        import peft

        adapter = peft.LoraConfig(r=2, task_type="SEQ_CLS", fan_in_fan_out=True)
        super().__init__(peft.get_peft_model(tiny_gpt("GPT2ForSequenceClassification"), adapter))
