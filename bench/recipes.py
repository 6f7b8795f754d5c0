"""Muon and document masks beside the default recipe, and Muon's update beside PyTorch's."""

import time
from collections.abc import Callable
from typing import Any

import torch
from common import print_table, speed_cells
from training import Series, bench, peer_job, row

STEP = ["--variants", "baseline", "--steps", 1, "--rounds", 1]


def layer_matrices(config: dict[str, Any]) -> list[torch.nn.Parameter]:
    width, ffn = config["hidden_size"], config["intermediate_size"]
    queries, keys = (config[key] * config["head_dim"] for key in ("num_attention_heads", "num_key_value_heads"))
    shapes = [
        (queries, width),
        (keys, width),
        (keys, width),
        (width, queries),
        (ffn, width),
        (ffn, width),
        (width, ffn),
    ]
    matrices = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes * config["num_hidden_layers"]]
    for matrix in matrices:
        matrix.grad = torch.randn_like(matrix)
    return matrices


def float32_iterations(matrices: list[torch.nn.Parameter]) -> None:
    """Only Newton-Schulz. torch.optim.Muon always does it in bfloat16, which is slow on a CPU that lacks that."""
    for matrix in matrices:
        x = matrix.detach().T if matrix.shape[0] > matrix.shape[1] else matrix.detach()
        x = x / x.norm()
        for _ in range(5):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)


def updates_per_minute(update: Callable[[], object]) -> float:
    start = time.perf_counter()
    update()
    return 60 / (time.perf_counter() - start)


def our_updates_per_minute() -> float:
    kernels = bench("small", *STEP, "--optimizer", "muon", "--profile")["variants"][0]["profile"]
    return float(60 / sum(kernel["seconds"] for kernel in kernels if kernel["name"] == "muon"))


def compare_updates(rounds: int) -> None:
    job = peer_job("small")
    torch.set_num_threads(job["threads"])
    matrices = layer_matrices(job["config"])
    peers: dict[str, Callable[[], object]] = {
        "torch.optim.Muon": torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw").step
    }
    if not job["bf16"]:
        peers["its iterations alone, in float32"] = lambda: float32_iterations(matrices)
    for update in peers.values():
        update()
    turns = [[our_updates_per_minute(), *map(updates_per_minute, peers.values())] for _ in range(rounds)]
    speeds = list(zip(*turns, strict=True))
    rows = [[name, *speed_cells(own, speeds[0])] for name, own in zip(["depthroute", *peers], speeds, strict=True)]
    print_table(["Muon on `small`", "updates a minute", "range", "our speed ÷ this"], rows)


def compare_steps(rounds: int) -> None:
    recipes = [Series(flags) for flags in ("--recipe papers", "--optimizer muon", "--mask-documents")]
    for _ in range(rounds):
        for series in recipes:
            series.add(bench("small", *STEP, "--batch", 32, *series.name.split())["variants"][0])
    header = ["`small`, 32 x 256", "tokens/s", "range", "time ÷ default's", "peak GB", "default's memory ÷ this"]
    print_table(header, [row(series, recipes[0]) for series in recipes])
