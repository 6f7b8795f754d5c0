"""`train --from` and `compare --from`: retrofitting, rates, freezing and the shipped recipe."""

import json
import shutil
import struct
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

RECIPE = Path(__file__).resolve().parents[2] / "configs" / "fine-tune-qwen3-0.6b.toml"


@pytest.fixture
def flags(model, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    tokens = [index * index % 31 for index in range(400)]
    for name in ["text_train_0.bin", "text_val_0.bin"]:
        (data / name).write_bytes(struct.pack("<256i400H", 20240520, 1, 400, *[0] * 253, *tokens))
    shutil.copy(model / "tokenizer.json", data)
    return ["--from", model, "--data", data, "--steps", 4, "--batch", 2, "--length", 16, "--warmup", 0, "--threads", 1]


def settings(run):
    return json.loads((run / "run.json").read_text())["settings"]


def weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


@pytest.mark.parametrize("variant", ["delta-block+resformer-plus", "svformer"])
def test_train_starts_from_what_convert_writes(depthroute, model, flags, tmp_path, variant):
    depthroute("convert", model, "--variant", variant, "--out", tmp_path / "converted")
    notice = depthroute("train", *flags, "--variant", variant, "--out", tmp_path / "direct").stderr
    assert ("the logits will change" if variant == "svformer" else "the logits stay the same") in notice
    for out, named in [("plain", []), ("named", ["--variant", variant])]:
        result = depthroute("train", *flags, *named, "--from", tmp_path / "converted", "--out", tmp_path / out)
        assert "logits" not in result.stderr
        assert weights(tmp_path / out) == weights(tmp_path / "direct")


def test_frozen_tensors_keep_their_values_and_have_no_state(depthroute, model, flags, tmp_path):
    words = ["train", *flags, "--variant", "delta", "--freeze", "k_proj", "layers.0", "--out", tmp_path / "run"]
    result = json.loads(depthroute(*words, "--json").stdout)
    tuned = load_file(tmp_path / "run" / "model" / "model.safetensors")
    state = load_file(tmp_path / "run" / "checkpoints" / "step-000004" / "optimizer.safetensors")
    trained = {name for name in tuned if "k_proj" not in name and ".layers.0." not in name}
    assert {name.rsplit(".", 1)[0] for name in state} == trained
    assert result["trainable_parameters"] == sum(tuned[name].numel() for name in trained)
    for name, tensor in load_file(model / "model.safetensors").items():
        assert torch.equal(tuned[name], tensor.float()) == (name not in trained), name


def test_rates_and_freezing_bind_a_resumed_run(depthroute, refused, flags, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('pathway_lr = 1e-2\nlr_scale = "layers.0=2"\nfreeze = ["mlp", "embed_tokens"]')
    words = ["train", *flags, "--variant", "delta-block", "--schedule", "constant", "--config", config]
    depthroute(*words, "--out", tmp_path / "whole")
    words += ["--out", tmp_path / "run"]
    depthroute(*words, "--steps", 2)
    stored = settings(tmp_path / "run")
    assert (stored["pathway_lr"], stored["lr_scale"], stored["freeze"]) == (
        1e-2,
        ["layers.0=2"],
        ["embed_tokens", "mlp"],
    )
    error = refused(*words, "--pathway-lr", 1, "--lr-scale", "layers.0=3", "--freeze", "mlp")
    assert all(f"{flag} was" in error for flag in ["--pathway-lr", "--lr-scale", "--freeze"])
    depthroute(*words, "--freeze", "embed_tokens", "mlp")
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--freeze", "embed_token"], "did you mean 'embed_tokens'"),
        (["--freeze", "backbone"], "nothing to train"),
        (["--lr-scale", "layers.99=2"], "layers count from 0"),
        (["--lr-scale", "2"], "PATTERN=FACTOR"),
    ],
)
def test_bad_patterns_are_refused_before_anything_is_written(refused, flags, tmp_path, words, expected):
    assert expected in refused("train", *flags, *words, "--out", tmp_path / "run")
    assert expected in refused("compare", *flags, *words, "--variants", "svformer", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_compare_sets_pathways_alone_against_the_untouched_model(depthroute, model, flags, tmp_path):
    words = ["compare", *flags, "--variants", "delta-block", "resformer-learnable", "--seeds", 1, "--dtype", "float32"]
    result = depthroute(*words, "--freeze", "backbone", "--pathway-lr", 1e-2, "--out", tmp_path / "study", "--json")
    untouched = depthroute("eval", model, "--data", tmp_path / "data", "--length", 16, "--dtype", "float32", "--json")
    baseline, *others = (variant["held_out_loss"] for variant in json.loads(result.stdout)["variants"])
    assert baseline == pytest.approx(json.loads(untouched.stdout)["loss"], abs=1e-5)
    assert max(others) < baseline - 0.001
    assert "leaves baseline nothing to train" in result.stderr
    assert "gate=true" in settings(tmp_path / "study" / "delta-block" / "seed-0")["variant"]


def test_the_delta_papers_recipe_runs_on_another_model(depthroute, flags, tmp_path):
    result = depthroute("train", "--config", RECIPE, *flags, "--out", tmp_path / "run")
    stored = settings(tmp_path / "run")
    assert (stored["lr"], stored["pathway_lr"], stored["steps"]) == (5e-5, 5e-3, 4)
    assert stored["variant"] == "route:sources=published-blocks,read=add,blocks=4,partial=false,null=true,gate=false"
    assert "the logits will change" in result.stderr
    depthroute("train", "--config", RECIPE, *flags, "--variant", "baseline", "--out", tmp_path / "control")
    assert settings(tmp_path / "control")["variant"] == "baseline"
