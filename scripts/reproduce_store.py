"""Keeps what a study needs of its finished runs in one file of JSON lines, and puts that back into a folder."""

import argparse
import json
from pathlib import Path

STUDY_FILES = ["study.json", "results.json"]
RUN_FILES = ["run.json", "result.json", "diverged.json"]
ROW_LOSSES = "held_out_losses.json"


def keep(study: Path, store: Path) -> None:
    ends = [*study.glob("*/*/result.json"), *study.glob("*/*/diverged.json")]
    files = [study / name for name in STUDY_FILES]
    files += [run / name for run in sorted({end.parent for end in ends}) for name in [*RUN_FILES, ROW_LOSSES]]
    lines = []
    for file in filter(Path.exists, files):
        content = json.loads(file.read_bytes())
        if file.name == ROW_LOSSES:
            # A run that only chose a rate has no part in any interval.
            if file.parent.name == "seed-999999":
                continue
            for part in content["parts"]:
                part["losses"] = [round(loss, 5) for loss in part["losses"]]
        lines.append(
            json.dumps({"file": file.relative_to(study).as_posix(), "content": content}, separators=(",", ":"))
        )
    store.parent.mkdir(parents=True, exist_ok=True)
    unfinished = store.with_suffix(".partial")
    unfinished.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    unfinished.replace(store)


def restore(study: Path, store: Path) -> None:
    """A run that the folder has begun by itself stays as it is."""
    begun = {file.parent for file in study.glob("*/*/run.json")}
    for entry in map(json.loads, store.read_bytes().splitlines() if store.exists() else []):
        file = study / entry["file"]
        if file.parent not in begun and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(entry["content"]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["keep", "restore"])
    parser.add_argument("study", type=Path)
    parser.add_argument("store", type=Path)
    arguments = parser.parse_args()
    (keep if arguments.action == "keep" else restore)(arguments.study, arguments.store)


if __name__ == "__main__":
    main()
