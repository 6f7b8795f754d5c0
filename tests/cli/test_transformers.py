"""Model folders pass between the program and transformers, in both directions, with equal predictions."""

import json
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


def test_a_baseline_from_scratch_loads_there(depthroute: Run, fixtures: Path, tmp_path: Path) -> None:
    folder = train(depthroute, fixtures, tmp_path / "run", "--preset", "tiny", "--layers", 2, "--init-std", 0.1)
    assert_equal_predictions(depthroute, folder)


def test_a_variant_is_never_taken_for_a_baseline(depthroute: Run, fixtures: Path, tmp_path: Path) -> None:
    folder = train(depthroute, fixtures, tmp_path / "run", "--preset", "tiny", "--layers", 2, "--variant", "resformer")
    with pytest.raises(ValueError, match="depthroute"):
        AutoModelForCausalLM.from_pretrained(folder)
