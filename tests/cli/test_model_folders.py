"""All that a model's folder holds is honoured or refused by name, and is kept by the commands that write a model."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

ROW = '{"tokens": [1, 2, 3, 4]}'


def read(file):
    return json.loads(file.read_text())


def update(file, **changes):
    file.write_text(json.dumps((read(file) if file.exists() else {}) | changes))


def one_step(model, out):
    return [
        "train",
        "--from",
        model,
        "--data",
        model / "tokens.bin",
        "--out",
        out,
        "--steps",
        1,
        "--batch",
        1,
        "--length",
        8,
    ]


def test_an_adapter_or_a_models_own_code_is_refused(depthroute, refused, model):
    update(model / "config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    depthroute("score", model, "--input", "-", input=ROW)
    update(model / "config.json", auto_map={"AutoModelForCausalLM": "own.Model"})
    assert "auto_map" in refused("score", model, "--input", "-", input=ROW)
    update(model / "adapter_config.json", peft_type="LORA")
    assert "adapters are not applied" in refused("score", model, "--input", "-", input=ROW)


def test_tensors_that_the_config_does_not_explain_are_refused(depthroute, refused, fixtures, model):
    unnamed = fixtures / "conformance" / "delta-block_blocks-3"
    assert "name its own variant" in refused("score", unnamed, "--input", "-", input=ROW)
    expected = depthroute("score", model, "--input", "-", input=ROW).stdout
    save_file(load_file(model / "model.safetensors") | {"v_head.weight": torch.ones(3)}, model / "model.safetensors")
    assert depthroute("score", model, "--input", "-", input=ROW).stdout == expected


@pytest.mark.parametrize("command", ["convert", "train"])
def test_the_config_and_the_companions_are_kept(depthroute, model, tmp_path, command):
    keys = {"pad_token_id": 3, "attention_dropout": 0.1, "own_note": {"a": [1]}, "eos_token_id": 7}
    update(model / "config.json", **keys, _name_or_path="/home/someone/model")
    update(model / "generation_config.json", eos_token_id=[7, 35], temperature=0.6)
    files = ["LICENSE", "README.md", "tokenizer.model", "chat_template.jinja"]
    for name in files:
        (model / name).write_text(name)
    out = tmp_path / "out"
    depthroute(
        *(["convert", model, "--out", out] if command == "convert" else one_step(model, out)), "--variant", "delta"
    )
    saved = out if command == "convert" else out / "model"
    assert keys.items() <= read(saved / "config.json").items()
    assert not {"architectures", "_name_or_path"} & read(saved / "config.json").keys()
    assert all(
        (saved / name).read_bytes() == (model / name).read_bytes() for name in [*files, "generation_config.json"]
    )


def test_a_tuned_model_stops_at_the_token_that_ended_its_documents(depthroute, model, tmp_path):
    update(model / "config.json", eos_token_id=7)
    update(model / "generation_config.json", eos_token_id=7, temperature=0.6)
    depthroute(*one_step(model, tmp_path / "run"))
    assert read(tmp_path / "run" / "model" / "config.json")["eos_token_id"] == [7, 35]
    assert read(tmp_path / "run" / "model" / "generation_config.json") == {"eos_token_id": [7, 35], "temperature": 0.6}


def test_generation_follows_the_generation_config(depthroute, refused, model):
    (model / "tokenizer.json").unlink()
    update(model / "generation_config.json", do_sample=False, repetition_penalty=5.0, max_new_tokens=24)
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    words = ["generate", model, "--input", "-", "--dtype", "float32"]
    found = []
    for flags, changes in [([], {}), (["--repetition-penalty", 1], {"repetition_penalty": 1.0})]:
        found.append(json.loads(depthroute(*words, *flags, input=ROW).stdout)["tokens"])
        assert found[-1] == stock.generate(torch.tensor([[1, 2, 3, 4]]), **changes)[0, 4:].tolist()
    assert found[0] != found[1]
    update(model / "generation_config.json", num_beams=4)
    assert "num_beams is not supported" in refused(*words, input=ROW)
    depthroute(*words, "--no-generation-config", input=ROW)


def test_a_run_serves_as_a_tokenizer(depthroute, model, tmp_path):
    run = tmp_path / "run"
    depthroute(*one_step(model, run))
    assert depthroute("tokenize", run, "--text", "abc").stdout == depthroute("tokenize", model, "--text", "abc").stdout
    (tmp_path / "text.txt").write_text("the quick brown fox\n" * 100)
    depthroute("prepare", tmp_path / "text.txt", "--tokenizer", run, "--out", tmp_path / "data")
    depthroute("eval", run, "--data", tmp_path / "data")


def test_any_change_of_the_starting_weights_is_seen_on_resuming(depthroute, refused, model, tmp_path):
    # Large enough that samples miss most of it.
    tensors = load_file(model / "model.safetensors") | {"other_head.weight": torch.zeros(4_000_000)}
    save_file(tensors, model / "model.safetensors")
    depthroute(*one_step(model, tmp_path / "run"))
    tensors["model.norm.weight"][0] += 1
    save_file(tensors, model / "model.safetensors")
    assert "from.crc32 was" in refused(*one_step(model, tmp_path / "run"))


def test_a_typed_option_or_rate_without_effect_is_refused(depthroute, refused, model, tmp_path):
    train = one_step(model, tmp_path / "run")
    for words in (train, ["info", model], ["convert", model, "--out", tmp_path / "out"]):
        assert "'blocks' has no effect" in refused(*words, "--variant", "delta:blocks=2")
    assert "--pathway-lr has no effect" in refused(*train, "--pathway-lr", 1)
    assert "--final-lr-ratio has no effect" in refused(*train, "--schedule", "constant", "--final-lr-ratio", 0)
    # A run that was begun so goes on.
    depthroute(*train, "--variant", "route:sources=outputs,read=add,blocks=2,partial=false,null=false,gate=false")
    depthroute(*train, "--variant", "delta:blocks=2", "--steps", 2)
