"""Model folders pass between the program and transformers, in both directions, with equal predictions."""

import json
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

Run = Callable[..., CompletedProcess[str]]

TOKENS = [(7 * index * index + 3) % 61 for index in range(90)]
SHAPE = {"vocab_size": 61, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 12}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}


def assert_equal_predictions(depthroute: Run, folder: Path) -> None:
    model, loading = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(loading.values())
    with torch.no_grad():
        logits = model(torch.tensor([TOKENS])).logits[0, :-1]
    expected = logits.log_softmax(-1)[range(len(logits)), TOKENS[1:]].tolist()
    result = depthroute("score", folder, "--input", "-", "--dtype", "float32", input=json.dumps({"tokens": TOKENS}))
    assert json.loads(result.stdout)["logprobs"] == pytest.approx(expected, abs=2e-4)
    assert result.stderr == ""


def train(depthroute: Run, fixtures: Path, out: Path, *flags: object) -> Path:
    """Returns the folder of the trained model."""
    data = fixtures / "conformance" / "transformers-llama" / "tokens.bin"
    depthroute("train", "--data", data, "--out", out, "--steps", 2, "--batch", 1, "--length", len(TOKENS), *flags)
    return out / "model"


@pytest.mark.parametrize(
    ("backbone", "tied", "dtype", "rope"),
    [
        ("llama", False, torch.float16, {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}),
        ("llama", True, torch.float64, {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}),
        ("qwen3", True, torch.bfloat16, {"rope_type": "yarn"}),
        ("qwen3", False, torch.float32, {"rope_type": "yarn", "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}),
    ],
    ids=["linear", "llama3", "yarn", "yarn-mscale"],
)
def test_their_shards_load_here_and_go_back(
    depthroute: Run, fixtures: Path, tmp_path: Path, backbone: str, tied: bool, dtype: torch.dtype, rope: dict[str, Any]
) -> None:
    torch.manual_seed(1)
    rope = rope if rope["rope_type"] == "linear" else STRETCH | rope
    config = AutoConfig.for_model(
        backbone, **SHAPE, tie_word_embeddings=tied, initializer_range=0.2, rope_parameters=rope
    )
    theirs = tmp_path / "theirs"
    AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(theirs, max_shard_size="10KB")
    assert (theirs / "model.safetensors.index.json").exists()
    assert_equal_predictions(depthroute, theirs)
    assert_equal_predictions(depthroute, train(depthroute, fixtures, tmp_path / "run", "--from", theirs))


BIASED = {
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 61,
        "n_embd": 28,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": len(TOKENS),
    },
    "qwen2": {"model_type": "qwen2", **SHAPE},
    "qwen3": {"model_type": "qwen3", **SHAPE, "attention_bias": True},
    "llama": {"model_type": "llama", **SHAPE, "attention_bias": True, "mlp_bias": True},
}


def save_biased(folder: Path, backbone: str, **settings: Any) -> Any:
    """Gains and biases are random too, since zeros and ones would hide mistakes."""
    torch.manual_seed(2)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**BIASED[backbone], **settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.save_pretrained(folder, max_shard_size="20KB")
    return model


@pytest.mark.parametrize("backbone", BIASED)
def test_every_gradient_is_theirs(depthroute: Run, tmp_path: Path, backbone: str) -> None:
    model = save_biased(tmp_path / "theirs", backbone, tie_word_embeddings=backbone != "llama")
    assert_equal_predictions(depthroute, tmp_path / "theirs")
    data = tmp_path / "tokens.bin"
    data.write_bytes(struct.pack(f"<256i{len(TOKENS)}H", 20240520, 1, len(TOKENS), *[0] * 253, *TOKENS))
    # With an epsilon of 1, AdamW's first step is g / (|g| + 1), which shows each gradient's size.
    flags = ["--steps=1", "--batch=1", f"--length={len(TOKENS) - 1}", "--lr=1", "--adam-eps=1", "--warmup=0"]
    flags += ["--schedule=constant", "--weight-decay=0", "--clip=0", "--dtype=float32"]
    result = depthroute("train", "--from", tmp_path / "theirs", "--data", data, "--out", tmp_path / "run", *flags)
    assert ("no dropout" in result.stderr) == (backbone == "gpt2")

    row = torch.tensor([TOKENS])
    model(row, labels=row).loss.backward()
    torch.optim.AdamW(model.parameters(), lr=1, eps=1, weight_decay=0).step()
    ours = AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model")
    torch.testing.assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=2e-6)


def test_an_untied_gpt2_and_a_folder_without_a_head(depthroute: Run, tmp_path: Path) -> None:
    save_biased(tmp_path / "untied", "gpt2", tie_word_embeddings=False)
    assert_equal_predictions(depthroute, tmp_path / "untied")
    for backbone in ("gpt2", "qwen2"):
        save_biased(tmp_path / "whole", backbone, tie_word_embeddings=True).base_model.save_pretrained(
            tmp_path / backbone
        )
        assert_equal_predictions(depthroute, tmp_path / backbone)


@pytest.mark.parametrize("backbone", ["llama", "qwen2", "qwen3", "gpt2"])
def test_a_baseline_from_scratch_loads_there(depthroute: Run, fixtures: Path, tmp_path: Path, backbone: str) -> None:
    shape = ["--preset", "tiny", "--backbone", backbone, "--layers", 2, "--init-std", 0.1]
    folder = train(depthroute, fixtures, tmp_path / "run", *shape, "--warmup", 0)
    assert_equal_predictions(depthroute, folder)
    assert AutoConfig.from_pretrained(folder).model_type == backbone


def test_gpt2_refuses_what_it_cannot_be(refused: Callable[..., str], fixtures: Path, tmp_path: Path) -> None:
    folder = fixtures / "conformance" / "transformers-gpt2"
    message = "needs 29 positions, but the model has learned only 28"
    data = ["--data", folder / "tokens.bin", "--length", 29]
    assert message in refused("score", folder, "--input", "-", input=json.dumps({"tokens": TOKENS[:30]}))
    assert message in refused("generate", folder, "--input", "-", "--max-tokens", 28, input='{"tokens": [1, 2]}')
    assert message in refused("eval", folder, *data)
    assert message in refused("train", "--from", folder, "--out", tmp_path / "run", "--batch", 1, *data)
    assert not (tmp_path / "run").exists()
    for flag, value, cause in [("--kv-heads", 2, "KV heads"), ("--rope-theta", 9, "learns"), ("--width", 30, "evenly")]:
        assert cause in refused("info", "--preset", "tiny", "--backbone", "gpt2", flag, value)


def test_a_variant_is_never_taken_for_a_baseline(depthroute: Run, fixtures: Path, tmp_path: Path) -> None:
    folder = train(depthroute, fixtures, tmp_path / "run", "--preset", "tiny", "--layers", 2, "--variant", "resformer")
    # In a process of its own, since other tests import depthroute.
    program = "import sys, transformers; transformers.AutoConfig.from_pretrained(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", program, folder], capture_output=True, text=True, check=False)
    assert result.returncode != 0 and "model type `depthroute`" in result.stderr


GPT2 = {"vocab_size": 61, "n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 128}


@pytest.mark.parametrize(
    ("kind", "fields", "limit"),
    [
        ("mistral", SHAPE | {"sliding_window": None}, None),
        ("mistral", SHAPE | {"sliding_window": 90}, "sliding_window of 90"),
        ("ministral", SHAPE | {"sliding_window": 90, "layer_types": ["full_attention", "sliding_attention"]}, "of 90"),
        ("qwen2", SHAPE | {"use_sliding_window": True, "sliding_window": 90, "max_window_layers": 1}, "of 90"),
        ("llama", SHAPE | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 500.0}}, "dynamic"),
        ("gpt2", GPT2 | {"scale_attn_by_inverse_layer_idx": True}, "learned only"),
        ("gpt2", GPT2 | {"scale_attn_weights": False}, "learned only"),
    ],
)
def test_near_relatives_are_exact_or_refused(
    depthroute: Run,
    refused: Callable[..., str],
    fixtures: Path,
    tmp_path: Path,
    kind: str,
    fields: dict[str, Any],
    limit: str | None,
) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **fields, initializer_range=0.2)
    stock = AutoModelForCausalLM.from_config(config).eval()
    stock.save_pretrained(tmp_path / "stock")
    assert_equal_predictions(depthroute, tmp_path / "stock")
    long_row = torch.tensor([TOKENS * 3])
    if limit:
        assert limit in refused("score", tmp_path / "stock", "--input", "-", input=json.dumps({"tokens": TOKENS * 3}))
    # What is saved is the same model, also past the rows that are computed here.
    saved = AutoModelForCausalLM.from_pretrained(
        train(depthroute, fixtures, tmp_path / "run", "--from", tmp_path / "stock", "--lr", 0)
    )
    rows = long_row[:, : config.max_position_embeddings + (10 if kind == "llama" else 0)]
    torch.testing.assert_close(saved(rows).logits, stock(rows).logits)
