"""`python -m depthroute`: the program, or under torchrun one of its ranks."""

import os
import signal
import sys

from . import _launcher, _library

# src/cli/program.cpp makes the same test, and hands these commands over.
COMMANDS_FOR_RANKS = ("train", "compare")


def is_rank_for(words: list[str]) -> bool:
    is_rank = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return is_rank and bool(words) and words[0] in COMMANDS_FOR_RANKS


def main() -> None:
    if is_rank_for(sys.argv[1:]):
        host()
    else:
        _launcher.main()


def host() -> None:
    """Runs the command in this process. The program hands over those that have other ranks, or a --plugin."""
    words = sys.argv[1:]
    # Python's own handler would only be heard once the compiled code returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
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
    from ._plugins.host import hosting, reporter
    from ._watch import print_error

    with hosting():
        if is_rank_for(words):
            sys.exit(_ranks.run(library, words))
        # As the program does: a closed pipe ends it quietly, and a command that a signal stopped dies of that signal.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        status = library.depthroute_run_as_guest(*_library.arguments(words), True, reporter(print_error))
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    main()
