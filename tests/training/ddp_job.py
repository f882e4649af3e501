"""One rank of a real training run, which is killed after `stop` steps and resumes from its file."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import asrdata

form, rank, stop = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", f"file://{Path.cwd()}/meet-{stop}", rank=rank, world_size=2)
if form == "sampler":
    source = asrdata.PlannedSampler("m.json", batch_duration=3, num_buckets=3)
else:
    train_ds = {"manifest_filepath": form, "use_lhotse": True, "shuffle": True, "shuffle_n": 9}
    source = asrdata.make_dataloader({**train_ds, "batch_duration": 3, "num_workers": 2}, rank, 2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
first_epoch = 0
if Path("checkpoint.pt").exists():
    state = torch.load("checkpoint.pt")
    source.load_state_dict(state)
    first_epoch = state["epoch"]
steps = 0
for epoch in range(first_epoch, 2):
    source.set_epoch(epoch)
    for batch in source:
        model(torch.ones(1, 1)).sum().backward()  # It hangs if the other rank has no batch.
        with open(f"seen-{rank}.jsonl", "a") as log:
            print(json.dumps([epoch, list(batch.ids)]), file=log)
        if (steps := steps + 1) == stop:
            if rank == 0:
                torch.save(source.state_dict(), "checkpoint.pt")
            dist.barrier()
            os.killpg(0, 9)
dist.destroy_process_group()
