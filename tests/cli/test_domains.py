"""Domains and the token limit, from `prepare` through `eval` and `train`."""

import json
import math
import random
import statistics

import pytest

ALPHABETS = {"large": "abcdefgh ", "medium": "ijklmnop ", "small": "qrstuvwxyz "}
DOCUMENTS = {"large": 400, "medium": 60, "small": 2}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_of(name, count, letters=100):
    chance = random.Random(name)
    return [{"text": "".join(chance.choices(ALPHABETS[name], k=letters)), "set": name} for _ in range(count)]


@pytest.fixture
def prepare(depthroute, model, tmp_path):
    def run(out, *words):
        return json.loads(depthroute("prepare", *words, "--tokenizer", model, "--out", tmp_path / out, "--json").stdout)

    return run


@pytest.fixture
def sources(tmp_path):
    return [write_rows(tmp_path / f"{name}.jsonl", rows_of(name, count)) for name, count in DOCUMENTS.items()]


@pytest.fixture
def manifest(prepare, sources):
    return prepare("data", *sources, "--domain-per-input")


@pytest.fixture
def evaluate(depthroute, model):
    return lambda data, *flags: json.loads(
        depthroute("eval", model, "--data", data, "--length", 16, "--json", *flags).stdout
    )


def test_every_domain_has_held_out_text(prepare, sources, manifest):
    assert prepare("by-field", *reversed(sources), "--domain-field", "set") == manifest
    counts = {name: [part[split]["documents"] for split in part] for name, part in manifest["domains"].items()}
    assert counts == {"large": [380, 20], "medium": [57, 3], "small": [1, 1]}


def test_eval_gives_each_domain_as_its_file_alone_does(depthroute, evaluate, model, manifest, tmp_path):
    result = evaluate(tmp_path / "data")
    for name, domain in manifest["domains"].items():
        [file] = domain["held_out"]["files"]
        assert evaluate(tmp_path / "data" / file) == result["domains"][name] | {"length": 16}
    parts = result["domains"].values()
    nats = sum(part["loss"] * part["tokens"] for part in parts)
    text_bytes = sum(part["loss"] * part["tokens"] / math.log(2) / part["bits_per_byte"] for part in parts)
    assert result["loss"] == pytest.approx(nats / result["tokens"])
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / text_bytes)
    for key in ("loss", "bits_per_byte"):
        assert result["domain_mean"][key] == pytest.approx(statistics.mean(part[key] for part in parts))
    table = depthroute("eval", model, "--data", tmp_path / "data", "--length", 16).stdout.splitlines()
    assert table[-2].split()[:2] == ["small", f"{result['domains']['small']['loss']:.4f}"]
    assert table[-1].split()[:4] == ["mean", "of", "domains", f"{result['domain_mean']['loss']:.4f}"]


def test_a_limit_draws_on_every_domain(depthroute, evaluate, model, manifest, tmp_path):
    sizes = {name: domain["held_out"]["tokens"] - 1 for name, domain in manifest["domains"].items()}
    result = evaluate(tmp_path / "data", "--max-tokens", 480)
    used = {name: part["tokens"] for name, part in result["domains"].items()}
    assert used["small"] == sizes["small"]
    assert abs(used["large"] - used["medium"]) <= 16
    assert 480 - 16 < sum(used.values()) == result["tokens"] <= 480
    losses = {name: part["loss"] for name, part in result["domains"].items()}
    assert result["loss"] == pytest.approx(sum(losses[name] * sizes[name] for name in sizes) / sum(sizes.values()))

    flags = ["--steps", 1, "--batch", 1, "--length", 16, "--lr", 0, "--eval-every", 1, "--eval-tokens", 480]
    depthroute("train", "--from", model, "--data", tmp_path / "data", "--out", tmp_path / "run", *flags)
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["domain_losses"] == pytest.approx(losses, rel=0.02)


def test_the_token_limit_is_exact_and_stops_the_reading(depthroute, prepare, model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [*rows_of("large", 800, letters=10_000), {"text": 5}])
    for threads in (1, 3):
        train = prepare(str(threads), rows, "--max-tokens", 6_000_001, "--threads", threads)["train"]
        assert train["tokens"] == 6_000_001
    files = [(tmp_path / out / train["files"][0]).read_bytes() for out in ("1", "3")]
    assert files[0] == files[1]
    assert files[0].endswith(bytes([35, 0]))

    book = tmp_path / "book.txt"
    book.write_text(rows.read_text()[:1_000_000] + "\0")
    result = depthroute("prepare", book, "--max-tokens", 20_000, "--vocab", 300, "--out", tmp_path / "book", "--json")
    assert json.loads(result.stdout)["train"]["tokens"] == 20_000


def test_no_domain_is_held_out_that_the_limit_leaves_untrained(depthroute, sources, tmp_path):
    flags = ["--domain-per-input", "--max-tokens", 9000, "--vocab", 280, "--out", tmp_path / "out", "--json"]
    result = depthroute("prepare", *sources, *flags)
    assert list(json.loads(result.stdout)["domains"]) == ["large"]
    assert "no domain: medium, small" in result.stderr


def test_too_little_text_for_the_limit_is_a_warning(depthroute, sources, tmp_path):
    assert (
        "fewer than --max-tokens"
        in depthroute("prepare", *sources, "--max-tokens", "1e9", "--out", tmp_path / "out").stderr
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--domain-field", "meta.sett"], "rows.jsonl:1: no field 'meta.sett' (it has 'text', 'meta.set')"),
        (["--domain-field", "meta"], "rows.jsonl:1: 'meta' must be a string"),
        (["--domain-field", "meta.set"], "more than 256 domains"),
        (["--domain-field", "meta.set", "--domain-per-input"], "give only one"),
        (["--split", "train"], "--split has nothing to choose from"),
    ],
)
def test_flags_that_do_not_fit_the_data(refused, tmp_path, flags, message):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "words", "meta": {"set": index}} for index in range(300)])
    assert message in refused("prepare", rows, *flags, "--out", tmp_path / "out")
