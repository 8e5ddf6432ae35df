"""Fine-tunes distilgpt2 on random tokens, with plain PyTorch, DDP or mpi_ps. It prints the seconds of each step.

usage: tune_gpt.py {plain,ddp,mpi_ps} {all,lora} FOLDER [MASTER_ADDRESS]
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM

STEPS = 6
BATCH = 4
TOKENS = 64

tool, part, folder, *master = sys.argv[1:]
rank = int(os.environ.get("PMI_RANK", 0))
ranks = int(os.environ.get("PMI_SIZE", 1))
torch.set_num_threads(1)
torch.manual_seed(0)
rows = torch.randint(50_000, (STEPS * BATCH, TOKENS))
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
if part == "lora":
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(r=8, task_type="CAUSAL_LM", fan_in_fan_out=True))
trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
optimizer = torch.optim.AdamW(trained.values(), 1e-4, fused=True)
loader = DataLoader(rows, BATCH)
epochs = range(1)
backward = torch.Tensor.backward

if tool == "ddp":
    distributed.init_process_group("gloo", f"tcp://{master[0]}:29517", rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    loader = DataLoader(rows[rank::ranks], BATCH // ranks)
elif tool == "mpi_ps":
    import mpi_ps

    overrides = {"cluster.threads": 1, "checkpoint.every": STEPS // 2 if part == "lora" else STEPS}
    job, model, optimizer, loader = mpi_ps.distribute(model, optimizer, loader, run_dir=folder, overrides=overrides)
    epochs = job.epochs(1)
    backward = job.backward

times = []
for _ in epochs:
    for tokens in loader:
        backward(model(input_ids=tokens, labels=tokens).loss)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter())
if rank == 0:
    if tool != "mpi_ps":  # Which has saved the same.
        with Path(f"{folder}.pt").open("wb") as stream:
            torch.save([trained, optimizer.state_dict()], stream)
            os.fsync(stream.fileno())
    print(json.dumps(torch.tensor(times, dtype=torch.float64).diff().tolist()))
