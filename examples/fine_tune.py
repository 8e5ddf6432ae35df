"""Fine-tunes a public language model with LoRA on the lines of a text; docs/pytorch.md has the commands."""

import os
from pathlib import Path

from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

import mpi_ps

NAME = "distilbert/distilgpt2"
MOST_TOKENS = 128


def load_tokenizer():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def lines() -> DataLoader:
    tokenizer = load_tokenizer()
    texts = Path(os.environ["TEXT"]).read_text(encoding="utf-8").splitlines()
    rows = tokenizer(texts, truncation=True, max_length=MOST_TOKENS)["input_ids"]
    items = [{"input_ids": row} for row in rows if len(row) > 1]  # A single token has nothing to predict.
    return DataLoader(items, collate_fn=DataCollatorForLanguageModeling(tokenizer, mlm=False))


class Lora(mpi_ps.TorchModel):
    def __init__(self, data: mpi_ps.DataInfo, rank: int = 8) -> None:
        adapter = LoraConfig(r=rank, task_type="CAUSAL_LM", fan_in_fan_out=True)
        super().__init__(get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), adapter))
        self.tokenizer = load_tokenizer()
