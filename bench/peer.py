"""PyTorch's side of the benchmark: transformers' Qwen3, trained on random tokens.

It reads a number of steps from each line of stdin, and answers with a line of JSON.
"""

import json
import sys
import time
from pathlib import Path

import torch
from peer_models import Job, Rival, build
from torch import nn


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def serve(job: Job) -> None:
    torch.set_num_threads(job.threads)
    torch.manual_seed(0)
    device = torch.device(job.device)
    on_gpu = device.type == "cuda"
    with device:
        model = build(job)
    if job.bf16 and not job.master_weights:
        model.to(torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    by_layer = on_gpu or isinstance(model, Rival)
    if job.compiled and by_layer:
        model.compile_by_layer()
    forward = torch.compile(model) if job.compiled and not by_layer else model
    for line in sys.stdin:
        steps = int(line)
        start = time.perf_counter()
        for _ in range(steps):
            tokens = torch.randint(job.config["vocab_size"], (job.batch, job.length), device=device)
            for piece in torch.split(tokens, job.micro_batch or job.batch):
                with torch.autocast(device.type, torch.bfloat16, enabled=job.bf16 and job.master_weights):
                    loss = forward(piece) * (len(piece) / job.batch)
                loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize(device)
        speed = steps * job.batch * job.length / (time.perf_counter() - start)
        print(json.dumps({"tokens_per_second": speed, "peak_memory_bytes": peak_memory_bytes(device)}), flush=True)


if __name__ == "__main__":
    serve(Job(**json.loads(sys.argv[1])))
