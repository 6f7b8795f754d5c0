"""Parquet, Arrow and CSV give the very files that the same rows give as JSON lines."""

import csv
import json
import os
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CHANCE = random.Random(0)
TEXTS = [" ".join(CHANCE.choices(["depth", "naïve", "深さ", "\r\n", "route"], k=30)) for _ in range(60)]
TEXTS[7], TEXTS[20:30], TEXTS[41] = None, [None] * 10, " "
METAS = [None if index % 11 == 0 else {"id": index, "source": str(index % 3)} for index in range(60)]


@pytest.fixture
def prepare(depthroute, tmp_path):
    def run(source, *flags):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        depthroute("prepare", source, *flags, "--out", out, "--vocab", 270)
        return {path.name: path.read_bytes() for path in out.iterdir()}

    return run


@pytest.fixture
def rows(tmp_path):
    lines = [json.dumps({"text": text, "meta": meta}) for text, meta in zip(TEXTS, METAS, strict=True)]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    return tmp_path / "rows.jsonl"


def test_a_folder_of_every_string_type_and_codec(prepare, rows, tmp_path):
    kinds = [pa.string(), pa.large_string(), pa.null(), pa.dictionary(pa.int8(), pa.string()), pa.binary()]
    codecs = ["snappy", "zstd", "none", "gzip", "brotli", "lz4"]
    folder = tmp_path / "my shärds"
    folder.mkdir()
    for index, (kind, codec) in enumerate(zip([*kinds, pa.string_view()], codecs, strict=True)):
        table = pa.table({"id": range(10), "text": pa.array(TEXTS[10 * index : 10 * index + 10], kind)})
        name = f"{index}.parquet.gzip" if codec == "gzip" else f"{index}.parquet"
        pq.write_table(table, folder / name, compression=codec, row_group_size=4)
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), folder / "empty.parquet")
    assert prepare(folder) == prepare(rows)


def test_domains_from_nested_dotted_and_integer_columns(prepare, rows, tmp_path):
    labels = [meta and int(meta["source"]) for meta in METAS]
    pq.write_table(pa.table({"meta": METAS, "body": TEXTS, "a.label": labels}), tmp_path / "a.parquet")
    expected = prepare(rows, "--domain-field", "meta.source")
    assert list(json.loads(expected["dataset.json"])["domains"]) == ["(none)", "0", "1", "2"]
    for field in ("meta.source", "a.label"):
        assert prepare(tmp_path / "a.parquet", "--text-field", "body", "--domain-field", field) == expected


def test_a_partitioned_folder_as_pyarrow_and_spark_write_it(prepare, tmp_path):
    table = pa.table({"text": TEXTS, "set": [None] * 15 + ["a/b"] * 20 + ["café"] * 25})
    pq.write_table(table, tmp_path / "whole.parquet")
    folder, footers = tmp_path / "parts", []
    pq.write_to_dataset(table, folder, partition_cols=["set"], metadata_collector=footers)
    pq.write_metadata(table.drop_columns("set").schema, folder / "_metadata", metadata_collector=footers)
    pq.write_metadata(table.schema, folder / "_common_metadata")
    (folder / "_SUCCESS").touch()
    (folder / "_committed_1").write_text('{"added": []}')
    (folder / "_temporary").mkdir()
    pq.write_table(table, folder / "_temporary" / "part-0.parquet")
    manifests = [
        prepare(source, "--domain-field", "set")["dataset.json"] for source in (folder, tmp_path / "whole.parquet")
    ]
    assert list(json.loads(manifests[0])["domains"]) == ["(none)", "a/b", "café"]
    assert manifests[0] == manifests[1]


def write_arrow(path, table, new=pa.ipc.new_stream, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=16)


def test_arrow_streams_and_files(prepare, rows, tmp_path):
    table = pa.table({"meta": METAS, "text": TEXTS})
    write_arrow(tmp_path / "a.arrow", table)
    write_arrow(tmp_path / "a.ipc", table, pa.ipc.new_file, compression="lz4")
    flags = ("--domain-field", "meta.source")
    assert prepare(tmp_path / "a.arrow", *flags) == prepare(tmp_path / "a.ipc", *flags) == prepare(rows, *flags)


def test_a_folder_from_save_to_disk(prepare, refused, rows, tmp_path):
    from datasets import Dataset, DatasetDict, load_from_disk

    folder = tmp_path / "saved"
    splits = DatasetDict(train=Dataset.from_dict({"text": TEXTS}), test=Dataset.from_dict({"text": ["held back"]}))
    splits.save_to_disk(folder)
    splits["train"].save_to_disk(folder / "train", num_shards=2)  # leaves the first save's shard
    load_from_disk(folder)["train"].map(lambda row: {"text": "changed"})  # leaves a cache
    assert len(list(folder.glob("train/*.arrow"))) == 4
    assert prepare(folder) == prepare(rows)
    (folder / "train" / "data-00001-of-00002.arrow").unlink()
    assert "lists data-00001-of-00002.arrow, which is missing" in refused("prepare", folder, "--out", tmp_path / "out")


def test_a_truncated_arrow_stream_is_an_error(refused, tmp_path):
    file = tmp_path / "a.arrow"
    write_arrow(file, pa.table({"text": TEXTS}))
    file.write_bytes(file.read_bytes()[:-100])
    assert "a.arrow is damaged at or after row 49" in refused("prepare", tmp_path, "--out", tmp_path / "out")


def test_csv_from_a_spreadsheet_keeps_its_domains(prepare, rows, tmp_path):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-16") as file:
        cells = [(meta and meta["source"], text) for text, meta in zip(TEXTS, METAS, strict=True)]
        csv.writer(file, delimiter=";").writerows([("meta.source", "text"), *cells])
    rows.write_text(rows.read_text().replace(r"\r\n", r"\n"))  # in CSV, those are the file's line ends
    flags = ("--domain-field", "meta.source")
    assert prepare(tmp_path / "a.csv", *flags) == prepare(rows, *flags)


def test_an_encoding_does_not_apply(refused, tmp_path):
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "a.parquet")
    assert "--encoding applies to text" in refused(
        "prepare", tmp_path, "--encoding", "latin1", "--out", tmp_path / "out"
    )


@pytest.mark.parametrize(
    ("columns", "damage", "message"),
    [
        ({"body": ["a"], "id": [1]}, bytes, "a.parquet: no column 'text' (it has 'body', 'id')"),
        ({"text": [["a"]]}, bytes, "the column 'text' must hold strings"),
        ({"text": [b"a"] * 6 + [b"\xff"]}, bytes, "a.parquet, row 7: 'text' is not valid UTF-8"),
        ({"text": TEXTS}, lambda whole: whole[:-9], "a.parquet is truncated or damaged"),
        ({"text": TEXTS}, lambda whole: whole[:4] + bytes(40) + whole[44:], "a.parquet is damaged at or after row 1"),
    ],
    ids=["column", "type", "encoding", "truncated", "damaged"],
)
def test_a_fault_is_an_error_even_in_a_folder(refused, tmp_path, columns, damage, message):
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table(columns), file, row_group_size=4)
    file.write_bytes(damage(file.read_bytes()))
    assert message in refused("prepare", tmp_path, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [file]


def test_a_python_without_pyarrow_is_told_how_to_get_it(refused, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "a.parquet")
    env = os.environ | {"DEPTHROUTE_PYTHON": str(tmp_path / "bare" / "bin" / "python")}
    error = refused("prepare", tmp_path / "a.parquet", "--out", tmp_path / "out", env=env)
    assert error.endswith("/bare/bin/python -m pip install pyarrow")
