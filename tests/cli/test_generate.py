import json
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest

Run = Callable[..., CompletedProcess[str]]
Refuse = Callable[..., str]


def test_a_seed_repeats_in_every_form_of_output(depthroute: Run, model: Path) -> None:
    flags = ["--max-tokens", 30, "--top-k", 20, "--top-p", 0.99, "--temperature", 2]
    streamed = depthroute("generate", model, "--prompt", "the café", "--seed", 1, *flags).stdout
    as_json = depthroute("generate", model, "--prompt", "the café", "--seed", 1, "--json", *flags).stdout
    rows = depthroute("generate", model, "--input", "-", "--seed", 1, *flags, input='{"text": "the café"}\n' * 2).stdout
    first, second = map(json.loads, rows.splitlines())
    assert first["tokens"]
    assert first == json.loads(as_json)
    assert first["text"] + "\n" == streamed
    assert first != second
    assert max(first["tokens"] + second["tokens"]) < 35
    assert depthroute("generate", model, "--prompt", "the café", "--seed", 2, *flags).stdout != streamed


def test_stops_at_the_generation_configs_end_of_text(depthroute: Run, model: Path) -> None:
    (model / "tokenizer.json").unlink()
    recorded = json.loads((model / "case.json").read_text())["generate"]
    end = recorded["tokens"][4]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [1000, end]}))
    flags = ["--input", "-", "--temperature", 0, "--dtype", "float32"]
    result = depthroute("generate", model, *flags, input=json.dumps({"tokens": recorded["prompt"]}))
    assert json.loads(result.stdout) == {"tokens": recorded["tokens"][: recorded["tokens"].index(end)]}


def test_warns_past_the_models_positions(depthroute: Run, model: Path) -> None:
    result = depthroute("generate", model, "--prompt", "x" * 1024, "--max-tokens", 2)
    assert "1025 positions, and the model was made for 1024" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "exactly one of --prompt"),
        (["--prompt", "a", "--input", "-"], "exactly one of --prompt"),
        (["--prompt", "a", "--temperature", "-1"], "--temperature"),
        (["--prompt", "a", "--top-p", "90"], "--top-p"),
        (["--prompt", "a", "--variant", "detla"], "did you mean 'delta'?"),
        (["--prompt", "a", "--variant", "delta"], "attn_res_proj.weight"),
        (["--input", "-"], "holds no rows"),
    ],
)
def test_refuses_bad_flags(refused: Refuse, model: Path, flags: list[str], message: str) -> None:
    assert message in refused("generate", model, *flags)


def test_the_default_length_fits_the_models_positions(depthroute: Run, model: Path) -> None:
    result = depthroute("generate", model, "--prompt", "x" * 1020, "--json")
    assert "positions" not in result.stderr
    assert len(json.loads(result.stdout)["tokens"]) <= 5


@pytest.mark.parametrize("prompt", ["--x=", "--seed="])
def test_a_prompt_may_look_like_a_flag(depthroute: Run, model: Path, prompt: str) -> None:
    words = ["generate", model, "--max-tokens", 4]
    assert depthroute(*words, "--prompt", prompt).stdout == depthroute(*words, f"--prompt={prompt}").stdout
