import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest

Run = Callable[..., CompletedProcess[str]]
Refuse = Callable[..., str]

CASES = Path(__file__).resolve().parent.parent / "fixtures" / "conformance"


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
    assert json.loads(result.stdout) == {
        "tokens": recorded["tokens"][: recorded["tokens"].index(end)],
        "finish_reason": "end_token",
    }


@pytest.mark.parametrize("case", [case.name for case in sorted(CASES.iterdir()) if case.is_dir()])
def test_a_row_in_a_batch_gives_what_it_gives_alone(depthroute: Run, tmp_path: Path, case: str) -> None:
    folder = shutil.copytree(CASES / case, tmp_path / "model")
    # Many end tokens, so that rows leave the batch at different steps.
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(3, 61, 12))}))
    variant = json.loads((folder / "case.json").read_text())["variant"]
    chance = random.Random(0)
    lengths = (9, 1, 12, 4, 7, 2, 9) if case == "transformers-gpt2" else (9, 1, 37, 4, 20, 2, 9)  # it has 28 positions
    rows = "".join(json.dumps({"tokens": chance.choices(range(61), k=k)}) + "\n" for k in lengths)
    flags = ["--input", "-", "--max-tokens", 16, "--temperature", 3, "--top-p", 0.95, "--dtype", "float32"]
    flags += ["--variant", variant] if variant else []
    alone, together = (depthroute("generate", folder, *flags, "--batch", n, input=rows).stdout for n in (1, 5))
    assert together == alone
    assert len({len(json.loads(line)["tokens"]) for line in alone.splitlines()}) > 1


def test_results_keep_the_order_of_a_long_input(depthroute: Run, model: Path) -> None:
    chance = random.Random(0)
    rows = "".join(json.dumps({"text": "ab"[n % 2] * chance.randint(1, 150)}) + "\n" for n in range(70))
    flags = ["--input", "-", "--max-tokens", 3, "--dtype", "float32"]
    alone, together = (depthroute("generate", model, *flags, "--batch", n, input=rows).stdout for n in (1, 2))
    assert len(alone.splitlines()) == 70
    assert together == alone


def test_the_text_ends_before_the_first_stop_string(depthroute: Run, model: Path) -> None:
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": 1000}))
    words = ["--prompt", "the", "--max-tokens", 40, "--temperature", 5]
    whole = json.loads(depthroute("generate", model, *words, "--json").stdout)
    assert (len(whole["tokens"]), whole["finish_reason"]) == (40, "length")
    stop = whole["text"][15:19]
    expected = whole["text"][: whole["text"].index(stop)]
    # The model comes last, since --stop takes one word only.
    words += ["--stop", whole["text"][-8:], "--stop", "[a,b]", "--stop", stop, model]
    stopped = json.loads(depthroute("generate", *words, "--json").stdout)
    assert (stopped["text"], stopped["finish_reason"]) == (expected, "stop_string")
    assert stopped["tokens"] == whole["tokens"][: len(stopped["tokens"])] != whole["tokens"]
    assert depthroute("generate", *words).stdout == expected + "\n"


def test_no_tokens_may_be_asked_for(depthroute: Run, model: Path) -> None:
    result = depthroute("generate", model, "--prompt", "a", "--max-tokens", 0, "--json")
    assert json.loads(result.stdout) == {"tokens": [], "text": "", "finish_reason": "length"}


def test_stop_strings_need_a_tokenizer(refused: Refuse, model: Path) -> None:
    (model / "tokenizer.json").unlink()
    assert "--stop needs" in refused("generate", model, "--input", "-", "--stop", "a", input='{"tokens": [1]}')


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
        (["--prompt", "a", "--stop", ""], "--stop cannot be empty"),
        (["--prompt", "a", "--stop", "\udcc3"], "--stop must be valid UTF-8"),
        (["--prompt", "a", "--batch", "0"], "--batch must be at least 1"),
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


def test_a_row_cannot_set_what_only_a_flag_does(refused, model):
    error = refused("generate", model, "--input", "-", input='{"text": "a", "id": 1, "temperature": 0.5}')
    assert 'standard input:1: a row cannot set "temperature"' in error
