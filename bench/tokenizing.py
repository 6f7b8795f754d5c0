"""Times the whole of `prepare`: beside the `tokenizers` library on the same text and cores, and on more text."""

import json
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from common import PROGRAM, depthroute, print_table
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

TOKENIZERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# What scripts/demo leaves out.
NOT_IN_DEMO = (
    "test|tests|idle_test|(site|dist)-packages|encodings|pydoc_data|(entities|stringprep).py|_sysconfig.*|config-3.*"
)


def standard_library(left_out: str = "site-packages|test") -> list[str]:
    """One document for each module, without the tests and third-party packages that some installations have."""
    root = Path(sysconfig.get_path("stdlib"))
    files = [
        file
        for file in sorted(root.rglob("*.py"))
        if not any(re.fullmatch(left_out, part) for part in file.relative_to(root).parts)
    ]
    texts = [file.read_text(encoding="utf-8", errors="replace") for file in files]
    return [text for text in texts if text.strip()]


def time_prepare(corpus: Path, tokenizer: Path, *flags: str) -> tuple[float, int]:
    """From the start of the process to its end: it loads the tokenizer, reads the text and writes the token files."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        manifest = json.loads(depthroute("prepare", corpus, "--tokenizer", tokenizer, "--out", out, "--json", *flags))
        return time.perf_counter() - start, manifest["train"]["tokens"] + manifest["held_out"]["tokens"]


def time_library(texts: list[str], tokenizer: Tokenizer) -> tuple[float, int]:
    """Only the call, with the tokenizer loaded and the text in memory."""
    start = time.perf_counter()
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return time.perf_counter() - start, sum(map(len, encodings))


def race(name: str, texts: list[str], corpus: Path, rounds: int) -> list[str]:
    folder = Path(snapshot_download(name, allow_patterns="tokenizer*.json"))
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    # Holding out cuts large documents in two, which adds tokens.
    _, our_tokens = time_prepare(corpus, folder, "--held-out", "0")
    ours, theirs = [], []
    for _ in range(rounds):
        our_seconds, _ = time_prepare(corpus, folder)
        their_seconds, their_tokens = time_library(texts, library)
        # prepare puts an end token, and for some models a start token, around each document.
        if (our_tokens - their_tokens) / len(texts) not in (1, 2):
            raise SystemExit(f"{name}: prepare wrote {our_tokens:,} tokens, and the library gave {their_tokens:,}")
        ours.append(megabytes / our_seconds)
        theirs.append(megabytes / their_seconds)
    ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
    speeds = [f"{statistics.median(side):.1f} ({min(side):.1f}-{max(side):.1f})" for side in (ours, theirs)]
    return [Path(name).name, *speeds, f"{ratio:.1f}"]


def compare(rounds: int) -> None:
    texts = standard_library()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch) / "corpus.jsonl"
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
        rows = [race(name, texts, corpus, rounds) for name in TOKENIZERS]
    job = f"{sum(len(text.encode()) for text in texts) / 1e6:.1f} MB on {len(os.sched_getaffinity(0))} cores"
    print_table([job, "`prepare`, MB/s (range)", "`tokenizers`, MB/s (range)", "our speed ÷ theirs"], rows)


def cost_of_prepare(corpus: Path) -> tuple[float, float]:
    """Its seconds and its peak memory in MB, with the training of a tokenizer."""
    with tempfile.TemporaryDirectory() as out:
        # This process holds the text, and a child's peak starts from its parent's. So a small process stands between.
        command = [sys.executable, "-S", "-c", MEASURE, PROGRAM, "prepare", str(corpus), "--out", out]
        seconds, kibibytes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:]
    return float(seconds), int(kibibytes) * 1024 / 1e6


def growth() -> None:
    """What ten times the text costs, as documents and as one line of letters."""
    texts = standard_library(NOT_IN_DEMO)
    letters = re.sub("[^A-Za-z]", "", "".join(texts))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        cases = []
        for copies in (1, 10):
            # Numbered, so that the split does not take the copies for duplicates.
            documents = [f"# {copy}\n{text}" for copy in range(copies) for text in texts]
            corpus = Path(scratch) / f"{copies}.jsonl"
            corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents), encoding="utf-8")
            cases.append((f"the demo's corpus × {copies}", corpus, sum(len(text.encode()) for text in documents)))
        for size in (10_000_000, 100_000_000):
            corpus = Path(scratch) / f"{size}.txt"
            corpus.write_text((letters * (size // len(letters) + 1))[:size], encoding="utf-8")
            cases.append(("one line with no spaces", corpus, size))
        for name, corpus, size in cases:
            seconds, peak = cost_of_prepare(corpus)
            rows.append([name, f"{size / 1e6:.0f}", f"{seconds:.1f}", f"{peak:.0f}"])
    print_table([f"`prepare` on {len(os.sched_getaffinity(0))} cores", "MB", "seconds", "peak memory, MB"], rows)
