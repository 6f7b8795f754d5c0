"""A function that two builds of the kernels both define could run AVX-512 code on a CPU that has none."""

import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"


def shared_functions(objects):
    listing = subprocess.run(
        ["nm", "--defined-only", "--extern-only", *objects], capture_output=True, text=True, check=True
    )
    return {words[2] for words in map(str.split, listing.stdout.splitlines()) if len(words) == 3 and words[1] in "TW"}


def test_no_function_crosses_instruction_sets():
    builds = {folder.name: shared_functions(folder.rglob("*.o")) for folder in BUILD.glob("CMakeFiles/kernels_*.dir")}
    everything_else = shared_functions(BUILD.glob("CMakeFiles/depthroute_*.dir/**/*.o"))
    assert builds.pop("kernels_portable.dir")
    for name, functions in builds.items():
        assert functions, name
        others = everything_else.union(
            shared_functions((BUILD / "CMakeFiles/kernels_portable.dir").rglob("*.o")),
            *(builds[other] for other in builds if other != name),
        )
        assert not functions & others, name
