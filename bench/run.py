"""Times whole training steps of depthroute beside PyTorch, and prints the figures of docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAM = os.environ.get("DEPTHROUTE", str(HERE.parent / ".venv" / "bin" / "depthroute"))
# Keeps freed memory and asks for huge pages, so that a step faults no pages in.
TUNED_MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:glibc.malloc.hugetlb=1"
# Steps in a turn, so that a turn takes seconds.
STEPS = {"small": 4, "medium": 1}


@dataclass
class Series:
    name: str
    speeds: list[float] = field(default_factory=list)
    peak_memory_bytes: int = 0

    def add(self, turn: dict[str, Any]) -> None:
        self.speeds.append(turn["tokens_per_second"])
        self.peak_memory_bytes = turn["peak_memory_bytes"]


@dataclass(frozen=True)
class Peer:
    variant: str = "baseline"
    compiled: bool = False
    master_weights: bool = True
    tuned_malloc: bool = True

    @property
    def name(self) -> str:
        traits = [self.variant, "compiled" if self.compiled else "eager"]
        traits += [] if self.master_weights else ["no master weights"]
        traits += [] if self.tuned_malloc else ["stock malloc"]
        return "PyTorch " + ", ".join(traits)


def depthroute(*words: object) -> str:
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr.strip().splitlines()[-1])
    return done.stdout


def bench(preset: str, *words: object) -> Any:
    return json.loads(depthroute("bench", "--preset", preset, "--json", *words))


def peer_job(preset: str) -> dict[str, Any]:
    """The shape and settings that depthroute itself uses for the preset."""
    shape = json.loads(depthroute("info", "--preset", preset, "--json"))
    run = bench(preset, "--variants", "baseline", "--steps", 1, "--rounds", 1)
    config = {
        "num_hidden_layers": shape["layers"],
        "hidden_size": shape["width"],
        "num_attention_heads": shape["heads"],
        "num_key_value_heads": shape["kv_heads"],
        "head_dim": shape["head_width"],
        "intermediate_size": shape["ffn"],
        "vocab_size": shape["vocab"],
        "tie_word_embeddings": shape["tied"],
    }
    settings = {key: run[key] for key in ("batch", "length", "threads")}
    return {"config": config, "bf16": run["dtype"] == "bfloat16", **settings}


def take_turn(process: "subprocess.Popen[str]", steps: int) -> Any:
    assert process.stdin is not None
    assert process.stdout is not None
    print(steps, file=process.stdin, flush=True)
    reply = process.stdout.readline()
    if not reply:
        sys.exit(f"the PyTorch process ended with status {process.wait()}")
    return json.loads(reply)


@contextmanager
def warmed_up(peer: Peer, job: dict[str, Any]) -> Iterator["subprocess.Popen[str]"]:
    print(f"  starting {peer.name}", file=sys.stderr, flush=True)
    job = {**job, "variant": peer.variant, "compiled": peer.compiled, "master_weights": peer.master_weights}
    environment = {**os.environ, "GLIBC_TUNABLES": TUNED_MALLOC if peer.tuned_malloc else ""}
    command = [sys.executable, str(HERE / "peer.py"), json.dumps(job)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        take_turn(process, 2)
        yield process


def race(preset: str, job: dict[str, Any], peers: Sequence[Peer], rounds: int) -> list[list[str]]:
    """depthroute and the peers, which run one variant, take turns, so that a drift in the machine hits all alike."""
    variant = peers[0].variant
    ours, theirs = Series(f"depthroute {variant}"), [Series(peer.name) for peer in peers]
    with ExitStack() as stack:
        processes = [stack.enter_context(warmed_up(peer, job)) for peer in peers]
        for _ in range(rounds):
            ours.add(bench(preset, "--variants", variant, "--steps", STEPS[preset], "--rounds", 1)["variants"][-1])
            for series, process in zip(theirs, processes, strict=True):
                series.add(take_turn(process, STEPS[preset]))
    return [row(series, ours) for series in [ours, *theirs]]


def row(series: Series, ours: Series) -> list[str]:
    ratio = statistics.median(a / b for a, b in zip(ours.speeds, series.speeds, strict=True))
    return [
        series.name,
        f"{statistics.median(series.speeds):,.0f}",
        f"{min(series.speeds):,.0f}-{max(series.speeds):,.0f}",
        f"{ratio:.2f}",
        f"{series.peak_memory_bytes / 1e9:.2f}",
        f"{ours.peak_memory_bytes / series.peak_memory_bytes:.2f}",
    ]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in [header, ["---"] + ["--:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def against_pytorch(preset: str, rounds: int, variants: Sequence[str]) -> None:
    job = peer_job(preset)
    rows = []
    for variant in variants:
        peers = [Peer(variant), Peer(variant, compiled=True)]
        if variant == "baseline":
            peers += [Peer(tuned_malloc=False)]
            peers += [Peer(compiled=compiled, master_weights=False) for compiled in (False, True) if job["bf16"]]
        elif preset != "small":
            # Two copies of the stacks would not fit in memory beside each other.
            peers = peers[:1]
        rows += race(preset, job, peers, rounds)
    print_table([f"`{preset}`", "tokens/s", "range", "our speed ÷ this", "peak GB", "our memory ÷ this"], rows)


def scaling(rounds: int) -> None:
    rows = []
    for layers, length in [(12, 256), (24, 256), (48, 256), (12, 1280), (12, 2560)]:
        shape = ["--layers", layers, "--length", length, "--micro-batch", 8]
        baseline, delta = bench("small", "--variants", "delta", "--steps", 1, "--rounds", rounds, *shape)["variants"]
        memory = [f"{each['peak_memory_bytes'] / 1e9:.2f}" for each in (baseline, delta)]
        speed = [f"{baseline['tokens_per_second']:,.0f}", f"{delta['relative_speed']:.3f}"]
        rows.append([f"{layers} layers, 8 x {length:,}", *speed, *memory])
    print_table(["`small` with", "baseline tokens/s", "`delta` ÷ baseline", "baseline GB", "`delta` GB"], rows)


def main() -> None:
    parts = ["variants", "pytorch", "stacked", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for preset in options.presets:
        if "variants" in options.parts:
            rounds = 2 * options.rounds * STEPS[preset]
            print(depthroute("bench", "--preset", preset, "--steps", 1, "--rounds", rounds, "--profile"), flush=True)
        variants = ["baseline"] * ("pytorch" in options.parts) + ["delta-block", "delta"] * ("stacked" in options.parts)
        if variants:
            against_pytorch(preset, options.rounds, variants)
    if "scaling" in options.parts:
        scaling(options.rounds)


if __name__ == "__main__":
    main()
