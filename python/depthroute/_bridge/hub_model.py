"""Brings the needed files of a model on the Hub into the client's cache. Pickles and code are never among them."""

import glob
import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import file_exists, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tqdm import tqdm

from . import Request, ScriptError, Send
from .hub import explaining_failures

CONFIG_FILES = ["config.json", "generation_config.json"]
VOCAB_AND_MERGES = ["vocab.json", "merges.txt"]
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def discard_partial_downloads(number: int, _frame: object) -> None:
    """The client never resumes them, and its own clean-up does not run when a signal ends the process."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if (file := descriptor.readlink()).suffix == ".incomplete":
                file.unlink()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def reporting_bar(send: Send) -> type:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": Path(os.devnull).open("w"), "disable": False})  # noqa: SIM115

        def display(self, *_args: Any, **_options: Any) -> None:
            if self.unit == "B" and self.total:
                send({"done": int(self.n), "total": int(self.total)})

    return Bar


def shards_of(index: Path) -> list[str]:
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return sorted(name for name in names if name.endswith(".safetensors"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []  # the loader says what is wrong with the index


def run(request: Request, send: Send) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGIO):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, discard_partial_downloads)
    repo, prefix, part = request["repo"], request["error_prefix"], request["part"]

    def fetch(names: list[str], **options: Any) -> Path:
        with explaining_failures(prefix, repo, "model"):
            return Path(snapshot_download(repo, revision=request["revision"], allow_patterns=names, **options))

    def require(file: Path, advice: str = "") -> None:
        if file.exists():
            return
        # Without the Hub, the client falls back on its cache, which may hold only a part of the model.
        with explaining_failures(prefix, repo, "model"):
            file_exists(repo, file.name, revision=request["revision"])
        raise ScriptError(f"{prefix}the Hub's model {repo} has no {file.name}{advice}")

    if part == "weights":
        bar = reporting_bar(send)
        folder = fetch([WEIGHTS], tqdm_class=bar)
        if not (folder / WEIGHTS).exists():
            fetch([INDEX])
            require(folder / INDEX, f" or {WEIGHTS}; weights in other formats, such as pickles, are never downloaded")
            shards = shards_of(folder / INDEX)
            fetch([glob.escape(name) for name in shards], tqdm_class=bar)
            for name in shards:
                require(folder / name)
        # A cache that lacks them still serves without the Hub.
        with explaining_failures(prefix, repo, "model"), suppress(LocalEntryNotFoundError):
            snapshot_download(
                repo, revision=request["revision"], allow_patterns=request["other_companions"], ignore_patterns="*/*"
            )
    else:
        tokenizer_files = ["tokenizer.json", *request["tokenizer_companions"]]
        names = tokenizer_files if part == "tokenizer" else CONFIG_FILES
        folder = fetch(names + tokenizer_files if part == "all_but_weights" else names)
        if part != "config" and not (folder / tokenizer_files[0]).exists():
            # These name no rules, so the config may have to tell the tokenizer's class.
            fetch(VOCAB_AND_MERGES + CONFIG_FILES[:1])
        if part != "tokenizer" or not all((folder / name).exists() for name in VOCAB_AND_MERGES):
            require(folder / names[0])
    send({"folder": str(folder)})
