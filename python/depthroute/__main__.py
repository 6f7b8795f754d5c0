"""`python -m depthroute`: the program, or under torchrun one of its ranks."""

import os
import sys

from . import _launcher, _library

# src/cli/program.cpp makes the same test, and hands these commands over.
COMMANDS_FOR_RANKS = ("train", "compare")


def main() -> None:
    words = sys.argv[1:]
    is_rank = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if not (is_rank and words and words[0] in COMMANDS_FOR_RANKS):
        return _launcher.main()
    os.environ.setdefault("DEPTHROUTE_PYTHON", sys.executable)
    # As src/cli/main.cpp does, and before torch loads OpenMP.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Otherwise torch logs a stack trace for each call to a rank that is gone.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    try:
        library = _library.load()
    except ImportError as error:
        sys.exit(f"depthroute: error: {error}")
    from . import _ranks

    sys.exit(_ranks.run(library, words))


if __name__ == "__main__":
    main()
