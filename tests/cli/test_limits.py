"""Input past a limit of docs/formats.md is refused by name, within a cap on memory and on the CPU's time."""

import gzip
import json
import os
import resource
import struct

import pytest

MEGABYTE = 1_000_000
METASPACE = {"type": "Metaspace", "replacement": "_"}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1500 * MEGABYTE,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.fixture
def refused_at_once(refused):
    """A process that passes the cap on time is killed, and one that passes that on memory gives another message."""
    # Each thread's stack counts as memory.
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return lambda *words, **options: refused(*words, preexec_fn=cap, env=one_thread, **options)


@pytest.fixture
def score(refused_at_once, model):
    def run(row='{"tokens": [1, 2]}'):
        return refused_at_once("score", model, "--threads", 1, "--input", "-", input=row)

    return run


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text(encoding="utf-8")) | changes), encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "limit"), [("config.json", "256 MB"), ("tokenizer.json", "256 MB"), ("tokenizer_config.json", "64.0 MB")]
)
def test_a_huge_file_is_not_read(refused_at_once, model, name, limit):
    with (model / name).open("wb") as file:
        file.truncate(10_000 * MEGABYTE)
    words = ["info", model] if name == "config.json" else ["tokenize", model, "--text", "a"]
    assert f"{name} is larger than the limit of {limit}" in refused_at_once(*words)


def test_an_endless_file_is_not_read_to_its_end(refused_at_once, model):
    assert "binary data" in refused_at_once("tokenize", model, "--input", "/dev/zero")
    assert "larger than the limit of 32.0 kB" in refused_at_once("train", "--config", "/dev/zero")


@pytest.mark.parametrize(("start", "what"), [(b'{"text": "', "line"), (b'[{"text": "', "record")])
def test_a_record_of_ten_gigabytes(refused_at_once, tmp_path, start, what):
    corpus = tmp_path / "corpus.jsonl.gz"
    corpus.write_bytes(gzip.compress(start) + gzip.compress(b"a" * MEGABYTE) * 10_000)
    error = refused_at_once("prepare", corpus, "--out", tmp_path / "data")
    assert f"corpus.jsonl.gz:1: the {what} is longer than the limit of 256 MB" in error
    assert list(tmp_path.iterdir()) == [corpus]


@pytest.mark.parametrize(
    ("start", "repeated", "count", "end", "message"),
    [
        ('{"tokens": ', "[", MEGABYTE, "", "nested more than 128 levels"),
        ('{"tokens": [', "{},", 40 * MEGABYTE, "1]}", "more than the limit of 10,000,000 values"),
        ('{"tokens": [', "1,", 2**20, "1]}", "at most 1,048,576 tokens"),
        ('{"text": "', "a", 100 * MEGABYTE, '"}', "the text is longer than the limit of 16.0 MB"),
    ],
    ids=["nesting", "values", "tokens", "text"],
)
def test_a_huge_row(score, start, repeated, count, end, message):
    assert message in score(start + repeated * count + end)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 10**9, "layer_types": None}, "layers must be from 1 to 1,024"),
        ({"vocab_size": 10**12}, "vocabulary must be from 1 to 16,777,216"),
        # Within the limits, but terabytes.
        ({"vocab_size": 2**24, "hidden_size": 2**16}, "a smaller model"),
        (
            {"model_type": "depthroute", "format_version": 1, "backbone": "qwen3", "variant": "delta+" * MEGABYTE},
            "at most 1000 characters",
        ),
    ],
)
def test_a_huge_model(score, model, changes, message):
    edit(model / "config.json", **changes)
    assert message in score()


def test_a_huge_safetensors_header(score, model):
    with (model / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", 5000 * MEGABYTE) + b"{")
        file.truncate(10_000 * MEGABYTE)
    assert "the limit is 16,000,000" in score()


def replacing(count, content):
    step = {"type": "Replace", "pattern": {"String": "a"}, "content": content}
    return {"normalizer": {"type": "Sequence", "normalizers": [step] * count}}


def template(pieces, ids):
    single = [{"SpecialToken": {"id": "s"}}] * pieces + [{"Sequence": {"id": "A"}}]
    return {"post_processor": {"type": "TemplateProcessing", "single": single, "special_tokens": {"s": {"ids": ids}}}}


TOKENIZERS = {
    "more than 64 steps": lambda: replacing(65, "a"),
    "more than 16 times as long": lambda: replacing(64, "a" * 100_000),
    "a second 'Metaspace'": lambda: {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [METASPACE] * 2}},
    "must be one character": lambda: {"pre_tokenizer": METASPACE | {"replacement": "_" * MEGABYTE}},
    "more than 64 pieces": lambda: template(100_000, [1] * 100_000),
    "more than 64 tokens around a prompt": lambda: template(2, [1] * 33),
    "longer than the limit of 1024 bytes": lambda: {"added_tokens": [{"content": "a" * 30 * MEGABYTE}]},
    "longer than the limit of 8.00 MB": lambda: {"added_tokens": [{"content": f"{n:<1000}"} for n in range(30_000)]},
    "from 0 to 4194303": lambda: {"model": {"vocab": {"a": 2**31 - 1}, "merges": []}},
    "match limit exceeded": lambda: {
        "pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r"(a|aa)+\d"}}
    },
}


@pytest.mark.parametrize("message", TOKENIZERS)
def test_a_tokenizer_that_would_take_all_memory_or_time(refused_at_once, model, message):
    edit(model / "tokenizer.json", **TOKENIZERS[message]())
    assert message in refused_at_once("tokenize", model, "--text", "a" * 100_000)


def test_too_many_named_special_tokens(refused_at_once, model):
    (model / "special_tokens_map.json").write_text(json.dumps({f"{n}_token": "a" for n in range(300_000)}))
    assert "more than 1024 special tokens" in refused_at_once("tokenize", model, "--text", "a")


def test_too_many_domains(refused_at_once, model, tmp_path):
    split = {"documents": 0, "bytes": 0, "tokens": 0, "files": []}
    splits = {"train": split, "held_out": split}
    manifest = {"format": "depthroute-dataset", "format_version": 1, "vocabulary": 36} | splits
    (tmp_path / "dataset.json").write_text(json.dumps(manifest | {"domains": dict.fromkeys(range(257), splits)}))
    assert "domains: there are more than 256" in refused_at_once("eval", model, "--threads", 1, "--data", tmp_path)
