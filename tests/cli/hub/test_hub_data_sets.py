"""`prepare` on data sets laid out like FineWeb-Edu and SlimPajama."""

import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SETS = ["ArXiv", "Book", "C4", "CommonCrawl", "Github", "StackExchange", "Wikipedia"]
CARD = {
    "configs": [
        {"config_name": "default", "data_files": [{"split": "train", "path": "data/*/*"}]},
        {"config_name": "sample-10BT", "data_files": [{"split": "train", "path": "sample/10BT/*"}]},
    ]
}


def texts(seed, count):
    chance = random.Random(seed)
    return ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz     ", k=500)) for _ in range(count)]


def parquet(documents):
    sink = pa.BufferOutputStream()
    unused = [random.Random(text).randbytes(2000) for text in documents]
    pq.write_table(pa.table({"text": documents, "unused": unused}), sink, row_group_size=50)
    return sink.getvalue().to_pybytes()


def json_lines(documents):
    rows = [{"text": text, "meta": {"redpajama_set_name": SETS[index % 7]}} for index, text in enumerate(documents)]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.fixture
def prepare(depthroute, hub, fixtures, tmp_path):
    def run(*words):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        tokenizer = [] if "--tokenizer" in words else ["--tokenizer", fixtures / "letters"]
        depthroute("prepare", *words, *tokenizer, "--out", out, env=hub.env, cwd=tmp_path)
        return {path.name: path.read_bytes() for path in out.iterdir()}

    return run


def test_a_slice_of_parquet_downloads_little_more_than_itself(prepare, hub, fixtures, tmp_path):
    first = parquet(texts(0, 2000))
    files = {"sample/10BT/000.parquet": first, "sample/10BT/001.parquet": b"unread", "data/a/0.parquet": b"unread"}
    hub.publish("lab/web", files, card=CARD)
    hub.publish("lab/tiny", {"tokenizer.json": (fixtures / "letters" / "tokenizer.json").read_bytes()})
    flags = ["--max-tokens", 200_000, "--tokenizer", "lab/tiny"]
    sliced = prepare("lab/web", "--subset", "sample-10BT", *flags)
    assert json.loads(sliced["dataset.json"])["train"]["tokens"] == 200_000
    assert hub.downloaded() == {"tokenizer.json", "sample/10BT/000.parquet"}
    assert sum(size for _, size in hub.sent) < len(first) / 5
    (tmp_path / "local.parquet").write_bytes(first)
    assert sliced == prepare("local.parquet", "--max-tokens", 200_000)
    assert sliced == prepare("hf://datasets/lab/web@main/sample/10BT", *flags)


def test_a_slice_of_compressed_json_keeps_its_domains(prepare, hub, tmp_path):
    shards = {index: zstd(json_lines(texts(index, 140))) for index in range(12)}
    files = {f"train/chunk1/example_train_{index}.jsonl.zst": shard for index, shard in shards.items()}
    hub.publish("lab/slim", files | {"test/chunk1/example_holdout_0.jsonl.zst": b"unread", "README.md": b"unread"})
    flags = ["--domain-field", "meta.redpajama_set_name", "--max-tokens", 150_000]
    sliced = prepare("lab/slim", *flags)
    assert hub.downloaded() == {f"train/chunk1/example_train_{index}.jsonl.zst" for index in range(3)}
    domains = json.loads(sliced["dataset.json"])["domains"]
    assert list(domains) == SETS
    assert all(domain["held_out"]["documents"] > 0 for domain in domains.values())
    (tmp_path / "joined.jsonl.zst").write_bytes(b"".join(shards.values()))
    assert sliced == prepare("joined.jsonl.zst", *flags)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["lab/set"], {"data/train-0.jsonl", "data/train-1.jsonl"}),
        (["lab/set", "--split", "validation"], {"data/dev-0.jsonl"}),
        (["lab/set/data/*-0.*", "--split", "test"], {"data/test-0.jsonl"}),
        (["lab/set/data/test-0.jsonl"], {"data/test-0.jsonl"}),
        (["lab/set", "--exclude", "*-0.*"], {"data/train-1.jsonl"}),
    ],
)
def test_files_are_chosen_by_their_names(prepare, hub, words, expected):
    names = ["data/train-0.jsonl", "data/train-1.jsonl", "data/dev-0.jsonl", "data/test-0.jsonl", "train.py"]
    hub.publish("lab/set", {name: json_lines(texts(name, 5)) for name in names})
    prepare(*words)
    assert hub.downloaded() == expected


def test_csv_arrow_and_xz_give_what_json_lines_give(prepare, hub, tmp_path):
    documents = texts(0, 300)
    table, sink = pa.table({"text": documents}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table, max_chunksize=100)
    saved = {"train/data-00000-of-00001.arrow": sink.getvalue().to_pybytes(), "train/state.json": b"{}"}
    unread = ["train/cache-0123456789abcdef.arrow", "test/data-00000-of-00001.arrow", "dataset_dict.json"]
    hub.publish("lab/arrow", saved | dict.fromkeys(unread, b"unread"))
    rows = "id,text\n" + "".join(f"1,{text}\n" for text in documents)
    hub.publish("lab/csv", {"train.csv.xz": lzma.compress(rows.encode("utf-16")), "test.csv.xz": b"unread"})
    (tmp_path / "local.jsonl").write_bytes(json_lines(documents))
    assert prepare("lab/arrow") == prepare("lab/csv") == prepare("local.jsonl")


def listing(**paths):
    return {"data_files": [{"split": split, "path": path} for split, path in paths.items()]}


@pytest.mark.parametrize(
    ("trained", "others", "subset", "path"),
    [
        (["pre-training/train.jsonl"], ["pre-training/test.jsonl"], {"data_dir": "pre-training"}, ""),
        (["data/a.jsonl"], ["data/test/b.jsonl"], listing(train="data/*", test="data/test/*"), ""),
        (["data/a.jsonl"], ["data/test/b.jsonl"], listing(train="data/**", test="data/test/*"), ""),
        (["data/a.jsonl"], ["data/b.jsonl"], listing(train="data/a.jsonl", test="data/b.jsonl"), "/data"),
        (["state.json", "a.dat"], ["b.jsonl"], listing(train=["state.json", "a.dat", "*.json"]), ""),
        (["data/train/a.jsonl"], ["data/test/train-tickets.jsonl"], None, ""),
        (["data/train-00000-of-00001.jsonl"], ["data/train_small-00000-of-00001.jsonl"], None, ""),
        (["a.jsonl", "b.jsonl"], ["a.parquet", "LICENSE.txt"], None, ""),
        (["en/a.jsonl"], ["de/a.jsonl"], None, "/en"),
        (["en/train.jsonl"], ["en/test.jsonl"], None, "/en/*"),
    ],
)
def test_each_training_file_is_read_once_and_no_other(prepare, hub, trained, others, subset, path):
    card = subset and {"configs": [{"config_name": "default", **subset}]}
    hub.publish("lab/set", {name: json_lines(texts(name, 5)) for name in trained + others}, card=card)
    manifest = json.loads(prepare("lab/set" + path, "--held-out", 0)["dataset.json"])
    assert hub.downloaded() == set(trained)
    assert manifest["train"]["documents"] == 5 * len(trained)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lab/absent"], "no such file or folder, and the Hub has no public data set lab/absent"),
        (["lab/web", "--subset", "10BT"], "no subset '10BT'; choose one with --subset: default, sample-10BT"),
        (["lab/web", "--split", "test"], "no split 'test'; choose one with --split: train"),
        (["lab/web/absent"], "no Parquet, Arrow, JSON, CSV or text files under absent"),
        (["lab/web"], "data/a/0.jsonl:6: invalid JSON"),
        (["lab/gated"], "is gated"),
        (["lab/exam"], "no split 'train'; choose one with --split: test"),
    ],
)
def test_a_data_set_that_cannot_be_had(refused, hub, tmp_path, words, message):
    hub.publish("lab/web", {"data/a/0.jsonl": json_lines(texts(0, 5)) + b"{oops"}, card=CARD)
    hub.publish("lab/gated", {"a.parquet": parquet(texts(0, 5))})
    hub.publish("lab/exam", {"test.jsonl": json_lines(texts(0, 5))})
    hub.gated.add("lab/gated")
    assert message in refused("prepare", *words, "--out", "out", env=hub.env, cwd=tmp_path)
    assert not (tmp_path / "out").exists()
