"""`convert`: what it promises of the logits, the folder that it writes, and bad input."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

ROW = json.dumps({"tokens": [5, 17, 2, 40, 33, 9, 21, 8, 50, 1]})


@pytest.fixture
def score(depthroute):
    def logprobs(folder, *flags):
        result = depthroute("score", folder, "--input", "-", "--dtype", "float32", *flags, input=ROW)
        return json.loads(result.stdout)["logprobs"]

    return logprobs


@pytest.fixture
def convert(depthroute, tmp_path):
    def run(source, variant, out="out"):
        return json.loads(depthroute("convert", source, "--variant", variant, "--out", tmp_path / out, "--json").stdout)

    return run


def tensors(folder):
    return load_file(folder / "model.safetensors")


def test_every_name_does_what_it_reports(depthroute, convert, score, model):
    original = score(model)
    for entry in json.loads(depthroute("info", "--variants", "--json").stdout)["variants"]:
        result = convert(model, entry["name"], entry["name"])
        is_same = score(result["model"]) == pytest.approx(original, abs=2e-3)
        assert result["keeps_logits"] == is_same == (result["largest_logit_change"] < 0.01), result


def test_a_change_is_announced_with_what_would_avoid_it(depthroute, model, tmp_path):
    def report(variant, out):
        return depthroute("convert", model, "--variant", variant, "--out", tmp_path / out).stdout

    assert "the logits will change: 'delta-block:gate=true' would keep them" in report("delta-block:gate=false", "a")
    assert "the logits will change: no start of 'svformer' keeps them" in report("svformer", "b")
    assert "model.layers.1.self_attn.v_proj.weight" not in tensors(tmp_path / "b")
    assert "will change" not in report("delta-block", "c")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_backbone_keeps_its_bits(convert, model, tmp_path, dtype):
    stored = {name: tensor.to(dtype) for name, tensor in tensors(model).items()}
    save_file(stored, model / "model.safetensors")
    result = convert(model, "delta+resformer-learnable:first=0.1")
    written = tensors(tmp_path / "out")
    for name, tensor in stored.items():
        kept = written.pop(name)
        assert kept.dtype == dtype and torch.equal(kept, tensor)
    assert {tensor.dtype for tensor in written.values()} == {torch.float32}
    assert sum(tensor.numel() for tensor in written.values()) == result["added_parameters"]
    assert f"torch.{json.loads((tmp_path / 'out' / 'config.json').read_text())['dtype']}" == str(dtype)


def test_the_tokenizer_and_its_companions_come_along(convert, model, tmp_path):
    kept = {
        "tokenizer_config.json": '{"tokenizer_class": "PreTrainedTokenizerFast"}',
        "generation_config.json": '{"temperature": 0.6}',
        "chat_template.jinja": "{{ messages }}",
        "additional_chat_templates/tools.jinja": "{{ tools }}",
        "README.md": "license: mit",
        "LICENSE.txt": "MIT",
    }
    for name, text in (kept | {"modeling.py": "stale", "pytorch_model.bin": "stale"}).items():
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(text)
    # As in the Hub's cache.
    (model / "tokenizer.json").symlink_to((model / "tokenizer.json").rename(tmp_path / "blob"))
    convert(model, "delta")
    out = tmp_path / "out"
    files = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file() and not path.is_symlink()}
    assert files == {*kept, "tokenizer.json", "config.json", "model.safetensors"}
    assert all((out / name).read_bytes() == (model / name).read_bytes() for name in [*kept, "tokenizer.json"])


def test_a_models_own_pathway_stays_beside_a_new_one(convert, score, fixtures):
    source = fixtures / "conformance" / "authors-delta-block"
    added = convert(source, "resformer-plus")
    assert added["variant"].startswith("delta-block-published") and added["variant"].endswith("+resformer-plus")
    assert score(added["model"]) == pytest.approx(score(source), abs=1e-4)
    again = convert(added["model"], added["variant"], "again")
    assert (again["variant"], again["added_parameters"], again["largest_logit_change"]) == (added["variant"], 0, 0)


def test_a_pathway_of_the_same_sort_is_replaced(depthroute, convert, score, model, tmp_path):
    first = convert(model, "resformer-learnable:first=0.5")["model"]
    report = depthroute("convert", first, "--variant", "resformer-dense", "--out", tmp_path / "dense").stdout
    assert "will change" in report and "is replaced" in report
    assert score(tmp_path / "dense") == pytest.approx(score(model), abs=1e-5)
    assert score(convert(first, "baseline", "plain")["model"]) == score(model)


@pytest.mark.parametrize("case", ["authors-resformer", "authors-svformer", "cla", "delta-block_blocks-3"])
def test_a_folder_that_does_not_name_its_variant_gets_the_name(convert, score, fixtures, case):
    source = fixtures / "conformance" / case
    variant = json.loads((source / "case.json").read_text())["variant"]
    assert score(convert(source, variant)["model"]) == score(source, "--variant", variant)


@pytest.mark.parametrize("case", ["transformers-gpt2", "transformers-qwen2"])
def test_other_backbones(convert, score, fixtures, case):
    source = fixtures / "conformance" / case
    assert score(convert(source, "delta-block+resformer-dense")["model"]) == pytest.approx(score(source), abs=1e-4)
    assert score(convert(source, "cla", "cla")["model"]) == score(source, "--variant", "cla")


@pytest.mark.parametrize("case", ["transformers-gpt2", "transformers-qwen3"])
def test_mudd_copies_the_trained_norms(convert, score, fixtures, case):
    source = fixtures / "conformance" / case
    assert score(convert(source, "mudd+value-embedding")["model"]) == pytest.approx(score(source), abs=1e-4)


def test_mudd_gives_no_norm_to_a_projection_that_is_missing(depthroute, convert, score, model, tmp_path):
    source = convert(model, "svformer")["model"]
    result = depthroute("convert", source, "--variant", "mudd", "--out", tmp_path / "both")
    assert "value_layernorm" not in result.stderr
    norms = {name.split(".")[3] for name in tensors(tmp_path / "both") if "layernorm" in name}
    assert norms == {"input_layernorm", "key_layernorm", "post_attention_layernorm"}
    assert score(tmp_path / "both") == pytest.approx(score(source), abs=1e-4)


def test_nothing_is_overwritten(refused, model):
    before = {path: path.read_bytes() for path in model.iterdir()}
    assert str(model) in refused("convert", model, "--variant", "delta", "--out", model)
    assert {path: path.read_bytes() for path in model.iterdir()} == before


def test_bad_input_leaves_nothing_behind(refused, convert, model, tmp_path):
    def error(source, variant):
        return refused("convert", source, "--variant", variant, "--out", tmp_path / "new" / "out")

    assert "did you mean 'delta'" in error(model, "detla")
    assert "out of range" in error(model, "cla:share=99")
    assert "v_proj" in error(convert(model, "svformer")["model"], "resformer")
    damaged = shutil.copytree(model, tmp_path / "damaged")
    save_file(
        tensors(model) | {"model.norm.weight": tensors(model)["model.norm.weight"] / 0}, damaged / "model.safetensors"
    )
    assert "not finite" in error(damaged, "delta")
    assert not (tmp_path / "new").exists()
