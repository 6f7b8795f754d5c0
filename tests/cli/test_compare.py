"""`compare`: pairing, the table, extending a study, and bad input."""

import argparse
import json
import shutil
import statistics
import struct
from pathlib import Path

import pytest

SMALL = ["--layers", 2, "--width", 32, "--heads", 2, "--vocab", 256, "--batch", 4, "--length", 32, "--threads", 1]
DELTA_IN_FULL = "route:sources=outputs,read=add"
VARIANTS = ["delta", DELTA_IN_FULL]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Real text as llm.c shards, with a byte for each token."""
    folder = tmp_path_factory.mktemp("bytes")
    text = Path(argparse.__file__).read_bytes()
    for name, tokens in [("text_val_0.bin", text[:1000]), ("text_train_0.bin", text[1000:])]:
        (folder / name).write_bytes(struct.pack(f"<256i{len(tokens)}H", 20240520, 1, len(tokens), *[0] * 253, *tokens))
    return folder


@pytest.fixture(scope="module")
def command(data):
    return ["compare", "--data", data, *SMALL, "--tokens", 1000]


@pytest.fixture(scope="module")
def study(depthroute, command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    printed = depthroute(*command, "--out", folder, "--variants", *VARIANTS, "--seeds", 2, "--json").stdout
    assert json.loads(printed) == results(folder)
    return folder


def results(folder):
    return json.loads((folder / "results.json").read_text())


def losses(variant):
    return [run["held_out_loss"] for run in variant["runs"]]


def test_differences_are_paired(study):
    baseline, delta, _ = results(study)["variants"]
    differences = [ours - theirs for ours, theirs in zip(losses(delta), losses(baseline), strict=True)]
    mean, margin = statistics.mean(differences), 12.706205 * statistics.stdev(differences) / 2**0.5
    assert (baseline["variant"], results(study)["steps"]) == ("baseline", 8)
    assert losses(baseline)[0] != losses(baseline)[1]
    assert delta["interval"] == pytest.approx([mean - margin, mean + margin])
    assert (Path(results(study)["best_run"]) / "model" / "config.json").is_file()


def test_identical_variants_differ_by_exactly_zero(study):
    _, delta, again = results(study)["variants"]
    assert delta["runs"][0]["run"] != again["runs"][0]["run"]
    assert losses(delta) == losses(again)


def test_a_run_is_what_train_gives(depthroute, data, study, tmp_path):
    words = ["train", "--data", data, *SMALL, "--steps", 8, "--variant", "delta", "--seed", 1, "--json"]
    alone = json.loads(depthroute(*words, "--out", tmp_path).stdout)
    assert alone["held_out_loss"] == losses(results(study)["variants"][1])[1]


def test_more_seeds_and_variants_redo_nothing(depthroute, command, study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy", symlinks=True)
    (tmp_path / "c.toml").write_text('variants = ["delta", "svformer"]\nseeds = 3')
    result = depthroute(*command, "--out", copy, "--config", tmp_path / "c.toml")
    assert result.stderr.count("already finished") == 4
    assert [line.split()[0] for line in result.stdout.splitlines()[:4]] == ["variant", "baseline", "delta", "svformer"]
    assert f"Best run: {results(copy)['best_run']}\n" in result.stdout
    assert losses(results(copy)["variants"][1])[:2] == losses(results(study)["variants"][1])


def test_a_diverged_run_does_not_cost_the_others(depthroute, command, tmp_path):
    words = [*command, "--out", tmp_path, "--variants", "resformer:first=1e38,own=1e38", "delta", "--seeds", 1]
    table = depthroute(*words, "--init-std", 1, "--eval-every", 0).stdout
    _, broken, delta = results(tmp_path)["variants"]
    assert (broken["held_out_loss"], broken["runs"][0]["diverged_at"]) == (None, 1)
    assert (delta["verdict"], delta["interval"]) == ("one seed", None)
    assert "diverged at step 1" in table


def test_changed_settings_are_refused(refused, command, study):
    assert "--steps was 8, now 16" in refused(*command, "--out", study, "--variants", "svformer", "--tokens", 2000)
    assert not (study / "svformer").exists()


def test_bad_input_is_refused_before_any_training(refused, data, command, tmp_path):
    words = [*command, "--out", tmp_path / "study", "--variants", "delta"]
    assert "did you mean 'svformer'" in refused(*words, "svfromer")
    assert "source" in refused(*words, "resformer:source=5")
    assert "no held-out split" in refused(*words, "--data", data / "text_train_0.bin")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("change", [["--threads", 2], ["--kernels", "plain"], ["--micro-batch", 2], ["--recompute"]])
def test_another_runtime_gives_no_speed_ratio(depthroute, command, study, tmp_path, change):
    copy = shutil.copytree(study, tmp_path / "copy", symlinks=True)
    result = depthroute(*command, "--out", copy, "--variants", "delta", "svformer", "--seeds", 1, *change)
    _, delta, svformer = results(copy)["variants"]
    assert f"{change[0]} was" in result.stderr
    assert delta["relative_speed"] > 0
    assert (svformer["relative_speed"], svformer["pairs"]) == (None, 1)
    assert "svformer and the baseline ran under different runtime settings with seed 0" in result.stdout


def test_seeds_that_cannot_differ_are_refused(depthroute, refused, data, study, tmp_path):
    words = ["compare", "--data", data, "--from", study / "baseline" / "seed-0", "--out", tmp_path / "study"]
    words += ["--variants", "delta", "--steps", 1, "--batch", 1, "--no-shuffle"]
    assert "every seed gives the same run" in refused(*words, "--seeds", 2)
    assert not (tmp_path / "study").exists()
    assert "one seed" in depthroute(*words, "--seeds", 1).stdout


def test_from_a_model_that_the_baseline_cannot_use(depthroute, refused, data, tmp_path):
    depthroute("train", "--data", data, *SMALL, "--steps", 1, "--variant", "svformer", "--out", tmp_path / "run")
    words = ["compare", "--data", data, "--from", tmp_path / "run", "--out", tmp_path / "study", "--steps", 1]
    error = refused(*words, "--variants", "svformer")
    assert "always includes the baseline" in error
    assert "v_proj" in error


def test_an_option_past_float32_is_refused(refused, command, tmp_path):
    assert "float32" in refused(*command, "--out", tmp_path, "--variants", "resformer:first=1e39")
