"""Ends a rank when another fails or falls silent, whatever the compiled code is waiting for."""

import contextlib
import os
import sys
import threading
import time
from typing import NoReturn

from torch.distributed import Store  # type: ignore[attr-defined]

# How long an error may wait for the store before the rank prints it on its own.
SECONDS_TO_TELL = 3


def print_error(message: str) -> None:
    # A rank must go on to end even if its launcher has died and closed the pipe.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"depthroute: error: {message}\n")
        sys.stderr.flush()


class Watch:
    """Each rank counts up a beat in the store, and reads the others'. All must be made before any is entered."""

    def __init__(self, store: Store, rank: int, count: int, machine: int, patience: float) -> None:
        self._store = store
        self._rank = rank
        self._machine = machine
        self._patience = patience
        self._tick = min(1.0, patience / 10)
        self._keys = [f"beat/{other}" for other in range(count)]
        self._beats = [b""] * count
        self._failure: str | None = None
        self._over = threading.Event()
        self._ending = threading.Lock()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._beat, self._judge)]
        store.add(self._keys[rank], 1)

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._over.set()
        for thread in self._threads:
            thread.join(SECONDS_TO_TELL)

    def fail(self, message: str) -> NoReturn:
        """Each machine prints the job's first error once. The rank then ends, whatever it is waiting for."""
        with self._ending:
            message = self._failure or f"rank {self._rank}: {message}"
            told = threading.Event()
            teller = threading.Thread(target=self._tell, args=(message, told), daemon=True)
            teller.start()
            teller.join(SECONDS_TO_TELL)
            if not told.is_set():
                print_error(message)
            os._exit(1)

    def _tell(self, message: str, told: threading.Event) -> None:
        with contextlib.suppress(RuntimeError):
            first = self._store.compare_set("failure", "", message).decode()
            if self._store.add(f"tellers/{self._machine}", 1) == 1:
                print_error(first)
                told.set()
                self._store.set(f"told/{self._machine}", "")
            # Once one rank has ended, torchrun ends the rest, perhaps before they have printed.
            self._store.wait([f"told/{self._machine}"])
            told.set()
            # The store may end with rank 0, and a rank that finds it gone would print the error again.
            heard = self._store.add("heard", 1)
            while self._rank == 0 and heard < len(self._keys):
                time.sleep(0.01)
                heard = self._store.add("heard", 0)

    def _beat(self) -> None:
        """It may block on a store that is gone, so another thread judges."""
        with contextlib.suppress(RuntimeError):
            while not self._over.wait(self._tick):
                self._store.add(self._keys[self._rank], 1)
                self._beats = self._store.multi_get(self._keys)
                if self._store.check(["failure"]):
                    self._failure = self._store.get("failure").decode()
                    self.fail(self._failure)

    def _judge(self) -> None:
        """It counts its own ticks, not the clock's, so that a job which is suspended as a whole can go on."""
        silent = [0] * len(self._keys)
        seen = self._beats
        while not self._over.wait(self._tick):
            beats = self._beats
            silent = [ticks + 1 if now == then else 0 for ticks, now, then in zip(silent, beats, seen, strict=True)]
            seen = beats
            if max(silent) * self._tick >= self._patience:
                is_cut_off = silent[self._rank] > max(silent) / 2
                who = "the store at MASTER_ADDR" if is_cut_off else f"rank {silent.index(max(silent))}"
                self.fail(
                    f"{who} has given no sign of life for {self._patience:g} s; "
                    "the same command resumes from the last checkpoint"
                )
