"""Checks that each folder of src/ includes only itself and the folders before it, and no file itself."""

import argparse
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from includes import includes_of, resolve

ORDER = (  # noqa: SIM905
    "base ops text data model checkpoint infer distributed train retrofit run inspect bench study report cli bindings"
).split()
SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}


def source_files(src: Path) -> list[Path]:
    return sorted(path for path in src.rglob("*") if path.suffix in SOURCE_SUFFIXES)


def violations(src: Path) -> Iterator[str]:
    for path in source_files(src):
        shown = path.relative_to(src.parent)
        folder = path.relative_to(src).parts[0]
        if folder not in ORDER:
            yield f"{shown}: {folder} has no place in the order of folders"
            continue
        allowed = [src / earlier for earlier in ORDER[: ORDER.index(folder) + 1]]
        for line, name in includes_of(path):
            included = resolve(name, path, [src])
            if included and not any(included.is_relative_to(earlier) for earlier in allowed):
                yield f"{shown}:{line}: {folder} may not include {name}"


def find_cycle(src: Path) -> list[Path]:
    """Files of which each includes the next, and the last is the first. Empty if there are none."""
    included = {
        path: [found for _, name in includes_of(path) if (found := resolve(name, path, [src]))]
        for path in source_files(src)
    }
    try:
        TopologicalSorter(included).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src", nargs="?", type=Path, default=Path(__file__).parent.parent / "src")
    src = parser.parse_args().src.resolve()
    if not src.is_dir():
        parser.error(f"{src} is not a folder")
    found = list(violations(src))
    if found:
        print(*found, f"The order is: {' '.join(ORDER)}", sep="\n", file=sys.stderr)
    cycle = [str(path.relative_to(src.parent)) for path in find_cycle(src)]
    if cycle:
        print("The includes form a cycle:", " -> ".join(cycle), file=sys.stderr)
    return 1 if found or cycle else 0


if __name__ == "__main__":
    sys.exit(main())
