"""Finds and loads the compiled code. Nothing here imports torch until it must, since that takes seconds."""

import ctypes
import functools
import importlib.metadata
import os
from pathlib import Path

FOLDER = Path(__file__).parent / "lib"
LIBRARY = FOLDER / "libdepthroute.so"


def arguments(words: list[str]) -> tuple[int, ctypes.Array[ctypes.c_char_p]]:
    """A command line as C takes it."""
    return len(words), (ctypes.c_char_p * len(words))(*map(os.fsencode, words))


def require_matching_torch() -> None:
    """LibTorch has no stable ABI: another release would fail with a missing symbol, or crash."""
    if not LIBRARY.exists():
        raise ImportError("depthroute is not compiled; run `make build` in its checkout, or `pip install .` there")
    built = (FOLDER / "torch-version.txt").read_text(encoding="utf-8").strip()
    try:
        installed = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if installed != built:
        flavour = built.partition("+")[2]
        index = f" with PyTorch's index for {flavour}" if flavour else ""
        raise ImportError(
            f"depthroute was built for torch {built}, but this environment has {installed}. "
            f"Either run `pip install --force-reinstall torch=={built}`{index}, or build depthroute for your torch: "
            "`pip install scikit-build-core`, then `pip install --no-build-isolation --force-reinstall --no-deps .` "
            "in its checkout"
        )


@functools.cache
def load() -> ctypes.CDLL:
    require_matching_torch()
    import torch

    torch.ops.load_library(LIBRARY)  # type: ignore[no-untyped-call]
    return ctypes.CDLL(str(LIBRARY))
