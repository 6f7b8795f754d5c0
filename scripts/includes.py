"""Reads and resolves #include lines."""

import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def includes_of(path: Path) -> Iterator[tuple[int, str]]:
    """The line number and the name of each file that `path` includes."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if found := INCLUDE.match(line):
            yield number, found[1]


def resolve(name: str, includer: Path, roots: list[Path]) -> Path | None:
    """The file that an include means, or None if it is outside the project."""
    candidates = (folder / name for folder in [includer.parent, *roots])
    return next((path.resolve() for path in candidates if path.is_file()), None)
