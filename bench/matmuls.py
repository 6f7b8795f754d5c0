"""Our matmuls inside a training step, beside ATen's on the same shapes, alone and with warm caches."""

import time
from typing import Any

import torch
from common import print_table, speed_cells
from training import STEPS, bench, peer_job


def weight_shapes(config: dict[str, Any]) -> list[tuple[int, int, int]]:
    """The outputs and inputs of each joined weight, and how many of it the model has."""
    width, ffn, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    queries, keys = (config[key] * config["head_dim"] for key in ("num_attention_heads", "num_key_value_heads"))
    per_layer = [(queries + 2 * keys, width), (width, queries), (2 * ffn, width), (width, ffn)]
    return [(*shape, layers) for shape in per_layer] + [(config["vocab_size"], width, 1)]


def aten_gflops(job: dict[str, Any]) -> float:
    """Over the forward matmul and the two backward ones of every weight, each at the best of three tries."""
    tokens, dtype = job["batch"] * job["length"], torch.bfloat16 if job["bf16"] else torch.float32
    flops = seconds = 0.0
    for outputs, inputs, count in weight_shapes(job["config"]):
        shapes = [(tokens, inputs), (outputs, inputs), (tokens, outputs)]
        rows, weight, gradient = (torch.randn(shape, dtype=dtype) for shape in shapes)
        for left, right in [(rows, weight.T), (gradient, weight), (gradient.T, rows)]:
            result = left @ right
            times = []
            for _ in range(3):
                start = time.perf_counter()
                torch.mm(left, right, out=result)
                times.append(time.perf_counter() - start)
            flops += count * 2 * tokens * inputs * outputs
            seconds += count * min(times)
    return flops / seconds / 1e9


def our_gflops(preset: str) -> float:
    """With the time that packing takes."""
    run = bench(preset, "--variants", "baseline", "--steps", STEPS[preset], "--rounds", 1, "--profile")
    kernels = [kernel for kernel in run["variants"][0]["profile"] if kernel["name"].startswith("matmul")]
    return float(sum(kernel["flops"] for kernel in kernels) / sum(kernel["seconds"] for kernel in kernels) / 1e9)


def compare(preset: str, rounds: int) -> None:
    job = peer_job(preset)
    torch.set_num_threads(job["threads"])
    ours, theirs = zip(*[(our_gflops(preset), aten_gflops(job)) for _ in range(rounds)], strict=True)
    rows = [["depthroute, in a step", *speed_cells(ours, ours)], ["ATen, alone", *speed_cells(theirs, ours)]]
    print_table([f"`{preset}` matmuls", "GFLOP/s", "range", "our speed ÷ this"], rows)
