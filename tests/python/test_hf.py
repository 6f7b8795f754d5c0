"""The Hugging Face class. test_package.py runs this file on transformers 4.57 too."""

import copy
import functools
import gc
import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from depthroute.hf import DepthrouteConfig, DepthrouteForCausalLM, retrofit

CASES = Path(__file__).resolve().parents[1] / "fixtures" / "conformance"
ALL = sorted(folder.name for folder in CASES.iterdir() if folder.is_dir())
# Between them: each kind of stream, of carried tensor and of cache.
SOME = [
    "attnres_blocks-2_and_svformer",
    "authors-delta-null-gate",
    "cla",
    "cross-layer-attention",
    "denseformer",
    "resformer-plus",
    "transformers-gpt2",
]


def recorded(case):
    return json.loads((CASES / case / "case.json").read_text())


def load(case):
    named = {"variant": variant} if (variant := recorded(case)["variant"]) else {}
    config = DepthrouteConfig.from_pretrained(CASES / case, **named)
    return DepthrouteForCausalLM.from_pretrained(CASES / case, config=config, dtype=torch.float32)


def log_probabilities(model, tokens):
    ids = torch.tensor([tokens])
    return model(ids).logits[0, :-1].float().log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].tolist()


def random_tokens(*shape):
    return torch.randint(1, 61, shape, generator=torch.Generator().manual_seed(0))


def gradients(model, **inputs):
    model.zero_grad()
    model(**inputs).loss.backward()
    return {name: tensor.grad for name, tensor in model.named_parameters() if tensor.grad is not None}


@pytest.mark.parametrize("variant", ["mhc", "gated-residual", "mudd", "value-embedding"])
def test_the_rivals_are_refused_by_name(variant):
    with pytest.raises(RuntimeError, match=f"does not run '{variant}'"):
        load(f"../rivals/{variant}")
    with pytest.raises(RuntimeError, match=f"does not run '{variant}'"):
        retrofit(load("transformers-qwen3"), variant)


@pytest.mark.parametrize("case", ALL)
def test_conformance(case):
    model, expected = load(case), recorded(case)
    assert log_probabilities(model, expected["score"]["tokens"]) == pytest.approx(
        expected["score"]["logprobs"], abs=1e-3
    )

    prompt, wanted = expected["generate"]["prompt"], expected["generate"]["tokens"]
    generated = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=len(wanted), eos_token_id=None)
    assert generated[0, len(prompt) :].tolist() == wanted

    train = expected["train"]
    tokens = np.fromfile(CASES / case / "tokens.bin", np.uint16, offset=1024).astype(np.int64)
    rows = torch.from_numpy(tokens).unfold(0, train["length"] + 1, train["length"])[: train["batch"]]
    loss = model.train()(rows, labels=rows).loss
    loss.backward()
    assert loss.item() == pytest.approx(train["loss"][0], abs=2e-3)
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item() == pytest.approx(
        train["grad_norm"][0], rel=0.01
    )


@pytest.mark.parametrize(
    ("case", "variant"),
    [("transformers-llama3-rope", "delta+resformer-plus"), ("transformers-gpt2", "delta-block+svformer")],
)
def test_folders_go_back_and_forth(depthroute, tmp_path, case, variant):
    depthroute("convert", CASES / case, "--variant", variant, "--out", tmp_path / "converted")
    model, problems = AutoModelForCausalLM.from_pretrained(
        tmp_path / "converted", dtype=torch.float32, output_loading_info=True
    )
    assert isinstance(model, DepthrouteForCausalLM)
    assert not any(problems.values())
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.add_(torch.randn_like(tensor) / 20)
    model.save_pretrained(tmp_path / "saved")

    tokens = random_tokens(20).tolist()
    scored = depthroute(
        "score", tmp_path / "saved", "--input", "-", "--dtype", "float32", input=json.dumps({"tokens": tokens})
    )
    assert not scored.stderr
    expected = log_probabilities(model, tokens)
    assert json.loads(scored.stdout)["logprobs"] == pytest.approx(expected, abs=1e-3)
    assert log_probabilities(AutoModelForCausalLM.from_pretrained(tmp_path / "saved"), tokens) == pytest.approx(
        expected
    )


def test_the_delta_authors_folders_open():
    case = "authors-delta-block"
    expected = recorded(case)["score"]
    model = AutoModelForCausalLM.from_pretrained(CASES / case, dtype=torch.float32)
    assert log_probabilities(model, expected["tokens"]) == pytest.approx(expected["logprobs"], abs=1e-3)


def test_gpt2_opens_without_its_prefix(tmp_path):
    case = "transformers-gpt2"
    tensors = safetensors.torch.load_file(CASES / case / "model.safetensors")
    bare = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(bare, tmp_path / "model.safetensors", {"format": "pt"})
    shutil.copy(CASES / case / "config.json", tmp_path)
    model, expected = DepthrouteForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), recorded(case)["score"]
    assert log_probabilities(model, expected["tokens"]) == pytest.approx(expected["logprobs"], abs=1e-3)


def test_overrides_of_the_config_take_effect():
    def built(case, **changes):
        return DepthrouteForCausalLM(DepthrouteConfig.from_pretrained(CASES / case, **changes))

    def rope(**changes):
        return json.loads(built("transformers-llama3-rope", **changes).native_config)["rope_parameters"]

    assert len(built("transformers-gpt2", n_layer=1).transformer.h) == 1
    assert rope(rope_theta=123.0) == rope() | {"rope_theta": 123.0}
    linear = {"rope_type": "linear", "factor": 2.0}
    assert rope(rope_scaling=linear) == linear | {"rope_theta": rope()["rope_theta"]}


def test_the_programs_tokenizer_feeds_generate(depthroute, model, tmp_path):
    depthroute("convert", model, "--variant", "delta", "--out", tmp_path / "delta")
    writer = transformers.pipeline("text-generation", str(tmp_path / "delta"), device="cpu")
    inputs = writer.tokenizer("the cat", return_tensors="pt")
    text = writer.tokenizer.decode(writer.model.generate(**inputs, max_new_tokens=3)[0], skip_special_tokens=True)
    assert writer("the cat", max_new_tokens=3, do_sample=False)[0]["generated_text"] == text


def test_an_interrupted_pass_frees_its_graph():
    model = load("authors-delta").train()
    model.gradient_checkpointing_enable()
    model.model.layers[2].register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(random_tokens(1, 40))
    layer = weakref.ref(model.model.layers[0])
    del model
    gc.collect()
    assert layer() is None


def test_a_checkpoint_wrapper_around_layers_is_refused():
    model, tokens = load("cla").train(), random_tokens(1, 5)
    layer = model.model.layers[1]
    layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
    with pytest.raises(RuntimeError, match="a layer ran twice"):
        model(tokens, labels=tokens).loss.backward()


def test_a_newer_format_is_refused(tmp_path):
    load("cla").save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 2}))
    with pytest.raises(RuntimeError, match="format_version 2 is newer"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("case", SOME)
def test_padding_changes_nothing(case):
    model, tokens = load(case), random_tokens(3, 12)
    mask = torch.ones_like(tokens)
    mask[1, :4] = mask[2, 7:] = 0
    logits = model(tokens, attention_mask=mask).logits
    for row in range(3):
        real = mask[row].bool()
        assert_close(logits[row, real], model(tokens[row, real][None]).logits[0], atol=1e-3, rtol=0)

    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    together = model.generate(tokens[:2], attention_mask=mask[:2], **options)
    assert together[1, 4:].tolist() == model.generate(tokens[1:2, 4:], **options)[0].tolist()


@pytest.mark.parametrize("case", SOME)
@pytest.mark.parametrize("search", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}])
def test_searches_reorder_and_crop_the_cache(case, search):
    model, prompt = load(case), random_tokens(1, 4).repeat(1, 3)
    options = {"max_new_tokens": 8, "do_sample": False, "eos_token_id": 0, "pad_token_id": 0}
    uncached = model.generate(prompt, use_cache=False, num_beams=search.get("num_beams", 1), **options)
    assert model.generate(prompt, **search, **options).tolist() == uncached.tolist()


def test_svformer_caches_values_only_once():
    cache = load("attnres_blocks-2_and_svformer")(random_tokens(1, 5)).past_key_values
    assert [layer.values.numel() > 0 for layer in cache.layers] == [True] + [False] * (len(cache.layers) - 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"attention_mask": torch.tensor([[1, 0, 1, 1]])}, "padding between tokens"),
        ({"attention_mask": torch.ones(1, 1, 4, 4)}, r"must be \[1, 4\]"),
        ({"position_ids": torch.tensor([[0, 1, 0, 1]])}, "packed documents"),
        ({"position_ids": torch.tensor([[0, 1, 0, 1]]), "attention_mask": torch.ones(1, 4)}, "packed documents"),
        ({"output_attentions": True}, "keeps no weights"),
    ],
)
def test_what_attention_cannot_do_is_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        load("cla")(random_tokens(1, 4), **inputs)


@pytest.mark.parametrize("case", SOME)
def test_gradient_checkpointing_recomputes_and_changes_nothing(case):
    model, tokens = load(case).train(), random_tokens(2, 9)
    calls = []
    projection = next(module for name, module in model.named_modules() if name.endswith(("q_proj", "c_attn")))
    projection.register_forward_hook(lambda *_: calls.append(1))
    expected = gradients(model, input_ids=tokens, labels=tokens)
    model.gradient_checkpointing_enable()
    assert_close(gradients(model, input_ids=tokens, labels=tokens), expected, atol=1e-4, rtol=1e-4)
    assert len(calls) == 3


@pytest.mark.parametrize("case", ["authors-delta", "transformers-gpt2"])
def test_bfloat16_by_autocast_or_by_weights(case):
    model, expected = load(case), recorded(case)["score"]
    tokens = torch.tensor([expected["tokens"]])
    with torch.autocast("cpu", torch.bfloat16):
        assert model(tokens).logits.dtype == torch.bfloat16
        assert log_probabilities(model, expected["tokens"]) == pytest.approx(expected["logprobs"], abs=0.8)
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    assert all(tensor.grad.dtype == torch.float32 for tensor in model.parameters())
    assert log_probabilities(model.bfloat16(), expected["tokens"]) == pytest.approx(expected["logprobs"], abs=0.8)
    assert gradients(model, input_ids=tokens, labels=tokens).keys() == dict(model.named_parameters()).keys()


def test_a_new_model_starts_as_the_program_starts_it():
    config = DepthrouteConfig.from_pretrained(CASES / "cla", variant="denseformer+resformer-plus")
    model = AutoModelForCausalLM.from_config(config)
    layer = model.model.layers[2]
    assert layer.depth_average.tolist() == [0, 0, 0, 1]
    assert model.model.value_plus_scale.item() == config.num_hidden_layers
    assert layer.input_layernorm.weight.eq(1).all()
    assert layer.mlp.up_proj.weight.std().item() == pytest.approx(0.02, rel=0.1)
    assert model.lm_head.weight is model.model.embed_tokens.weight

    model.resize_token_embeddings(70, mean_resizing=False)
    result = copy.deepcopy(model)(torch.tensor([[69, 3]]), output_hidden_states=True)
    assert result.logits.shape == (1, 2, 70)
    assert_close(model.lm_head(result.hidden_states[config.num_hidden_layers]), result.logits)


@pytest.mark.parametrize("case", [case for case in ALL if case.startswith("transformers")])
def test_retrofit_keeps_the_logits_and_shares_the_weights(case):
    stock = AutoModelForCausalLM.from_pretrained(CASES / case, dtype=torch.float32)
    model, tokens = retrofit(stock, "delta-block+resformer-learnable"), random_tokens(2, 9)
    assert_close(model(tokens).logits, stock(tokens).logits, atol=1e-3, rtol=0)
    assert model.get_input_embeddings().weight.data_ptr() == stock.get_input_embeddings().weight.data_ptr()
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == stock.config.tie_word_embeddings
    assert gradients(model, input_ids=tokens, labels=tokens)["model.layers.1.mlp_res_alpha"] != 0
    with pytest.warns(UserWarning, match="the logits will change"):
        assert retrofit(stock, "svformer").num_parameters() < stock.num_parameters()
    with pytest.raises(RuntimeError, match="delta"):
        retrofit(stock, "detla")


def test_trainer_accumulates_saves_and_resumes(tmp_path):
    tokens = random_tokens(16, 12)
    rows = [{"input_ids": row, "labels": row} for row in tokens]

    def train(folder, batch, resume=None, **more):
        settings = transformers.TrainingArguments(
            str(tmp_path / folder),
            max_steps=4,
            save_steps=2,
            learning_rate=1e-2,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=4 // batch,
            gradient_checkpointing=batch == 2,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            **more,
        )
        trainer = transformers.Trainer(load("delta_and_resformer-learnable"), settings, train_dataset=rows)
        trainer.train(resume_from_checkpoint=resume)
        loss = trainer.model(tokens, labels=tokens).loss.item()
        # transformers 4 divides by all 12 labels of a row, though only 11 are predicted.
        assert trainer.evaluate(rows)["eval_loss"] in (
            pytest.approx(loss, abs=1e-3),
            pytest.approx(loss * 11 / 12, abs=1e-3),
        )
        return loss

    whole = train("whole", 4)
    assert whole < load("delta_and_resformer-learnable")(tokens, labels=tokens).loss - 0.3
    assert train("pieces", 2) == pytest.approx(whole, abs=1e-3)
    assert train("smoothed", 4, label_smoothing_factor=1e-6) == pytest.approx(whole, abs=1e-2)
    shutil.rmtree(tmp_path / "whole" / "checkpoint-4")
    assert train("whole", 4, resume=True) == pytest.approx(whole, abs=1e-5)
