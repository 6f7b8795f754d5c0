"""Lists the files of one split of a data set on the Hub, as the `datasets` library assigns them.

It calls the library's rules for files and not `load_dataset`, whose older releases run a data set's script.
"""

import re
from collections.abc import Iterable
from glob import has_magic
from typing import Any

from datasets.data_files import SPLIT_KEYWORDS, get_data_patterns, resolve_pattern, sanitize_patterns
from datasets.load import infer_module_for_data_files_list
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCardData, HfApi, HfFileSystem

from . import Request, ScriptError, Send
from .hub import explaining_failures

# The library's names for the formats that can hold a corpus.
FORMATS = {"json", "parquet", "text", "csv", "arrow"}
HELD_BACK = {*SPLIT_KEYWORDS["validation"], *SPLIT_KEYWORDS["test"]}

# Patterns from the data set's root, by split.
Splits = dict[str, list[str]]


def natural_order(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]


def some_of(choices: Iterable[str]) -> str:
    names = list(choices)
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def format_of(files: Iterable[str]) -> str | None:
    """That of most of them. The library would download an archive to look inside."""
    names = [file.replace(".feather", ".arrow") for file in files if ".zip" not in file]
    name: str | None = infer_module_for_data_files_list(names)[0]
    return name


class DataSet:
    def __init__(self, repo: str, commit: str, card: DatasetCardData) -> None:
        self.repo = repo
        self.root = f"hf://datasets/{repo}@{commit}/"
        self.subsets = MetadataConfigs.from_dataset_card_data(card)

    def matching(self, pattern: str) -> set[str]:
        try:
            return {file.removeprefix(self.root) for file in resolve_pattern(pattern.removeprefix("./"), self.root)}
        except FileNotFoundError as error:
            # The client's own failures are of this type too.
            if error.__cause__:
                raise
            return set()

    def files(self, patterns: Iterable[str]) -> set[str]:
        return {file for pattern in patterns for file in self.matching(pattern)}

    def splits(self, folder: str, listed: object = None) -> Splits:
        """Those that the card lists, or else those that the names in the folder give."""
        try:
            found = sanitize_patterns(listed) if listed else get_data_patterns((self.root + folder).rstrip("/"))
        except FileNotFoundError:
            return {}
        prefix = folder.strip("/") + "/" if folder.strip("/") else ""
        return {str(name): [prefix + pattern for pattern in patterns] for name, patterns in found.items()}

    def subset(self, name: str | None) -> dict[str, object]:
        if not self.subsets:
            if name:
                raise ScriptError(f"--subset does not apply to {self.repo}: its card defines no subsets")
            return {}
        chosen = name or self.subsets.get_default_config_name()
        if chosen not in self.subsets:
            fault = f"has no subset '{name}'" if name else "has several subsets"
            raise ScriptError(f"{self.repo} {fault}; choose one with --subset: {some_of(self.subsets)}")
        return dict(self.subsets[chosen])

    def of_split(self, splits: Splits, split: str) -> set[str]:
        if split == "all":
            return self.files(pattern for patterns in splits.values() for pattern in patterns)
        if splits and split not in splits:
            raise ScriptError(f"{self.repo} has no split '{split}'; choose one with --split: {some_of(splits)}")
        return self.files(splits.get(split, []))

    def held_back(self, splits: Splits) -> set[str]:
        return self.files(pattern for name in splits.keys() & HELD_BACK for pattern in splits[name])

    def by_subset(self, name: str | None, split: str | None) -> tuple[set[str], set[str]]:
        """The files, and those of them that must not be trained on."""
        subset = self.subset(name)
        listed = subset.get("data_files")
        splits = self.splits(str(subset.get("data_dir") or ""), listed)
        only = next(iter(splits)) if len(splits) == 1 and not splits.keys() & HELD_BACK else "train"
        wanted = split or only
        files = self.of_split(splits, wanted)
        if listed:
            # A file that the card lists is read or refused, whatever its format.
            named = [pattern for pattern in splits.get(wanted, []) if not has_magic(pattern)]
            for pattern in named:
                if not self.matching(pattern):
                    raise ScriptError(f"the card of {self.repo} lists {pattern}, which is not among its files")
            files = {file for file in files if format_of([file]) in FORMATS} | self.files(named) or files
        else:
            files = of_one_format(files)
        return files, set() if wanted in {*HELD_BACK, "all"} else files & self.held_back(splits)

    def by_path(self, path: str, split: str | None) -> tuple[set[str], set[str]]:
        path = path.strip("/")
        files = self.matching(path)
        if files and not has_magic(path) and split is None:
            return files, set()
        folder = re.split(r"[*?[]", path)[0].rpartition("/")[0] if files or has_magic(path) else path
        if files:
            files = {file for file in files if format_of([file]) in FORMATS} or files
        else:
            files = of_one_format(self.matching(path + "/**/*"))
        splits = self.splits(folder)
        if split:
            return files & self.of_split(splits, split), set()
        others = self.held_back(splits)
        for subset in self.subsets.values():
            if subset.get("data_files"):
                others |= self.held_back(self.splits(subset.get("data_dir") or "", subset["data_files"]))
        # A path that holds nothing else asks for them.
        if files <= others:
            return files, set()
        return (files & self.files(splits.get("train", []))) or files, others


def of_one_format(files: set[str]) -> set[str]:
    """Of the usual one, as in the library: the others are copies, or no data."""
    usable = {file for file in files if format_of([file]) in FORMATS}
    usual = format_of(usable)
    return {file for file in usable if format_of([file]) == usual}


def run(request: Request, send: Send) -> None:
    repo, path, subset, split = (request[key] for key in ("repo", "path", "subset", "split"))
    if subset and path:
        raise ScriptError(f"--subset does not apply to {repo}: the path {path} already chooses files")
    with explaining_failures(request["error_prefix"], repo, "data set"):
        info = HfApi().dataset_info(repo, revision=request["revision"], expand=["sha", "cardData"])
        # A renamed data set answers to its old name too.
        data_set = DataSet(info.id, str(info.sha), info.card_data or DatasetCardData())
        found, held_back = data_set.by_path(path, split) if path else data_set.by_subset(subset, split)
        hub = HfFileSystem()
        names = sorted(found - held_back, key=natural_order)
        folders = {name.rpartition("/")[0] for name in names}
        entries: list[Any] = [entry for folder in folders for entry in hub.ls(data_set.root + folder, detail=True)]
    if found and not names:
        raise ScriptError(
            f"all training files of {repo} are in its validation or test split too; --split all reads them"
        )
    if not names:
        where = (f" under {path}" if path else "") + (f" in the split '{split}'" if split else "")
        raise ScriptError(f"the Hub's data set {repo} has no Parquet, Arrow, JSON, CSV or text files{where}")
    sizes = {"hf://" + entry["name"]: entry["size"] for entry in entries}
    files = [{"path": name, "bytes": sizes[data_set.root + name]} for name in names]
    send({"root": data_set.root, "commit": info.sha, "files": files, "shared": len(found & held_back)})
