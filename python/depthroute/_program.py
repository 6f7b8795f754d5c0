"""The program's commands inside this process, where they can run pathways that are written in Python."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

import torch

from . import _library
from .__main__ import is_rank_for
from ._plugins.host import hosting, reporter

# The engine's threads, signals and plugins belong to the process.
_running = threading.Lock()


class CommandError(RuntimeError):
    """A command failed. The message is the program's."""


@contextlib.contextmanager
def _usual_surroundings() -> Iterator[None]:
    """What a notebook has set must not change a run, nor a run the notebook. Without gradients nothing would train."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    names_python = "DEPTHROUTE_PYTHON" in os.environ
    os.environ.setdefault("DEPTHROUTE_PYTHON", sys.executable)
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device, enabled=False))
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)
        if not names_python:
            del os.environ["DEPTHROUTE_PYTHON"]


def run(*words: str | float | os.PathLike[str]) -> None:
    """Runs a command of the program, as in `run("train", "--data", "data", "--steps", 100, …)`.

    It knows every pathway that this process has defined. It raises CommandError if the command fails, and
    KeyboardInterrupt once an interrupted run is saved.
    """
    run_command([os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words])


def run_command(texts: list[str], prints_results: bool = True) -> None:
    if is_rank_for(texts):
        raise CommandError("this process is one of several ranks; use `torchrun -m depthroute` with --plugin FILE")
    library = _library.load()
    errors: list[str] = []
    if not _running.acquire(blocking=False):
        raise CommandError("another command is running in this process")
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        with _usual_surroundings(), hosting() as host:
            status = library.depthroute_run_as_guest(
                *_library.arguments(texts), prints_results, reporter(errors.append)
            )
    finally:
        _running.release()
    if host.was_interrupted:
        raise KeyboardInterrupt
    if status < 0:
        # The command has saved its work. The signal now does what this process wants of it.
        signal.raise_signal(-status)
        raise KeyboardInterrupt
    if status != 0:
        raise CommandError(errors[0])
