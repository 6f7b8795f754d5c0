"""The text and the results page of `make reproduce`."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def script(name, *words):
    return subprocess.run([sys.executable, ROOT / "scripts" / name, *words], capture_output=True, text=True, check=True)


def test_the_text_has_three_domains_and_no_document_twice(tmp_path):
    manuals, dictionary = tmp_path / "usr/share/perl/5/pod", tmp_path / "usr/share/dictd"
    manuals.mkdir(parents=True)
    dictionary.mkdir()
    for name, text in {"perlre": "Patterns", "copy": "Patterns", "perltoc": "Contents"}.items():
        (manuals / f"{name}.pod").write_text(text)
    entries = "".join(f"Word{index}, n.\n   A word.\n   [1913 Webster]\n\n" for index in range(1000))
    (dictionary / "gcide.dict.dz").write_bytes(gzip.compress(entries.encode()))

    texts = {"code": [], "manuals": [], "dictionary": []}
    for record in map(json.loads, script("reproduce_text.py", tmp_path).stdout.splitlines()):
        texts[record["domain"]].append(record["text"])
    assert texts["manuals"] == ["Patterns"]
    assert {(text[:4], text[-9:], "Webster" in text) for text in texts["dictionary"]} == {
        ("Word", "A word.\n\n", False)
    }
    assert 5e6 < sum(map(len, texts["code"])) < 8e6


def test_the_page_follows_from_the_stored_runs(tmp_path):
    script("reproduce_page.py", ROOT / "results", tmp_path / "results.md")
    assert (tmp_path / "results.md").read_text() == (ROOT / "docs" / "results.md").read_text()
    assert "none is seen twice" in (tmp_path / "results.md").read_text()
    assert "gated-residual" in (tmp_path / "results.svg").read_text()


def test_a_stored_study_is_extended_without_training_again_and_its_claims_are_judged(depthroute, tmp_path):
    for name, source in {"one": gzip, "other": subprocess}.items():
        (tmp_path / name).write_bytes(Path(source.__file__).read_bytes())
    data, study, store = tmp_path / "data", tmp_path / "study", tmp_path / "papers.jsonl"
    depthroute("prepare", tmp_path / "one", tmp_path / "other", "--domain-per-input", "--vocab", 300, "--out", data)
    words = ["compare", "--data", data, "--steps", 2, "--batch", 1, "--length", 16, "--width", 16, "--layers", 2]
    words += ["--heads", 2, "--eval-tokens", 256, "--threads", 1, "--out", study, "--variants", "delta", "attnres"]
    words += ["resformer", "svformer", "delta-block", "resformer-plus"]
    depthroute(*words)
    script("reproduce_store.py", "keep", study, store)
    shutil.rmtree(study)
    script("reproduce_store.py", "restore", study, store)

    # The two measures disagree here, so each paper must take its own.
    gains = {"baseline": [0] * 3, "delta": [0.5, 0.51, 0.52], "attnres": [-0.5, -0.51, -0.52]}
    gains |= {"resformer": [0.5, 0.51, 0.52], "svformer": [0.5, 0.51, 0.52], "delta-block": [0.3, -0.1, 0.1]}
    (study / "resformer-plus" / "seed-1" / "diverged.json").write_text('{"step": 1}')
    for name, by_seed in gains.items():
        for seed, gain in enumerate(by_seed):
            result = json.loads((file := study / name / f"seed-{seed}" / "result.json").read_text())
            result["validations"][-1] |= {"held_out_loss": 4 - gain, "domain_losses": {"one": 4, "other": 4 + gain}}
            file.write_text(json.dumps(result))
    assert depthroute(*words, "resformer-sparse").stderr.count("already finished") == 20
    script("reproduce_store.py", "keep", study, store)
    shutil.copy(store, tmp_path / "modern.jsonl")
    script("reproduce_page.py", tmp_path, tmp_path / "page.md")

    page = (tmp_path / "page.md").read_text()
    assert "lower with `delta`, `resformer` and `svformer`**, and higher with `attnres`" in " ".join(page.split())
    verdicts = {cells[0][2:]: cells[-1][:-2] for cells in (line.split(" | ") for line in page.splitlines())}
    assert verdicts["`delta` beats `baseline`"] == verdicts["`delta` beats `attnres`"] == "holds"
    assert verdicts["`attnres` beats `baseline`"] == verdicts["`resformer` beats `baseline`"] == "does not hold"
    assert verdicts["`delta-block` beats `baseline`"] == "within noise"
    assert verdicts["`svformer` trails `baseline`"] == "holds"
    assert verdicts["`resformer-plus` beats `baseline`"] == "no verdict"
    assert "| `delta` beats `baseline` | -0.050 | -0.510 (" in page
    assert verdicts["`resformer` beats `denseformer`"] == "no verdict"
