import json
import math
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest

Run = Callable[..., CompletedProcess[str]]
Refuse = Callable[..., str]


def write_tokens(path: Path, tokens: list[int]) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack(f"<256i{len(tokens)}H", 20240520, 1, len(tokens), *[0] * 253, *tokens))
    return path


def test_a_lone_file_gives_the_recorded_loss(depthroute: Run, model: Path, tmp_path: Path) -> None:
    recorded = json.loads((model / "case.json").read_text())["score"]
    data = write_tokens(tmp_path / "tokens.bin", recorded["tokens"])
    (model / "tokenizer.json").unlink()
    loss = -sum(recorded["logprobs"]) / len(recorded["logprobs"])
    assert json.loads(depthroute("eval", model, "--data", data, "--dtype", "float32", "--json").stdout) == {
        "loss": pytest.approx(loss, abs=1e-4),
        "perplexity": pytest.approx(math.exp(loss), rel=1e-4),
        "bits_per_byte": None,
        "tokens": len(recorded["logprobs"]),
        "length": 1024,
    }


def test_a_folder_gives_its_held_out_split(depthroute: Run, refused: Refuse, model: Path, tmp_path: Path) -> None:
    data = write_tokens(tmp_path / "data" / "a_train_1.bin", [1] * 100).parent
    assert "has no held-out split" in refused("eval", model, "--data", data)
    write_tokens(data / "a_val_1.bin", [30, 33, 34] * 7)  # each has two letters
    shutil.copy(model / "tokenizer.json", data)
    result = json.loads(depthroute("eval", model, "--data", data, "--length", 8, "--json").stdout)
    assert result["tokens"] == 20
    assert result["bits_per_byte"] == pytest.approx(result["loss"] / math.log(2) / 2)
    text = depthroute("eval", model, "--data", data, "--length", 8, "--max-tokens", 17).stdout
    assert "bits per byte" in text
    assert "16 in rows of 8" in text


def test_refuses_data_of_another_tokenizer(refused: Refuse, model: Path, tmp_path: Path) -> None:
    data = write_tokens(tmp_path / "data" / "a_train_1.bin", [1] * 10).parent
    write_tokens(data / "a_val_1.bin", [1] * 10)
    tokenizer = json.loads((model / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["model"]["vocab"].update(y=25, z=24)
    (data / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "another tokenizer" in refused("eval", model, "--data", data)


def test_refuses_a_token_outside_the_vocabulary(refused: Refuse, model: Path, tmp_path: Path) -> None:
    error = refused("eval", model, "--data", write_tokens(tmp_path / "tokens.bin", [1, 2, 99]), "--trust-tokens")
    assert "tokens.bin" in error
    assert "99" in error


def test_the_same_weights_get_one_figure_under_any_name(depthroute: Run, model: Path, tmp_path: Path) -> None:
    data, run = model / "tokens.bin", tmp_path / "run"
    depthroute(
        "train", "--from", model, "--data", data, "--out", run, "--steps", 1, "--length", 9, "--batch", 1, "--lr", 0
    )
    names = [model, run, run / "model", run / "checkpoints" / "step-000001"]
    assert len({depthroute("eval", name, "--data", data, "--json").stdout for name in names}) == 1


@pytest.mark.parametrize("command", ["eval", "inspect", "train", "compare"])
def test_tokens_that_name_no_tokenizer_need_vouching(
    depthroute: Run, refused: Refuse, model: Path, tmp_path: Path, command: str
) -> None:
    data = write_tokens(tmp_path / "data" / "a_train_1.bin", [1, 2] * 20).parent
    write_tokens(data / "a_val_1.bin", [1, 2] * 5)
    trains = ["--from", model, "--out", tmp_path / "out", "--steps", 1, "--batch", 1]
    own = {"train": trains, "compare": [*trains, "--variants", "delta", "--seeds", 1]}.get(command, [model])
    words = [command, *own, "--data", data, "--length", 8]
    assert "names no tokenizer" in refused(*words)
    assert not (tmp_path / "out").exists()
    depthroute(*words, "--trust-tokens")
    if command in ("train", "compare"):
        assert "already finished" in depthroute(*words).stderr


def test_a_file_of_a_prepared_folder_has_its_tokenizer(
    depthroute: Run, refused: Refuse, model: Path, tmp_path: Path
) -> None:
    (tmp_path / "text.txt").write_text("the quick brown fox\n" * 100)
    depthroute("prepare", tmp_path / "text.txt", "--tokenizer", model, "--out", tmp_path / "own")
    depthroute("eval", model, "--data", tmp_path / "own" / "tokens_train_000000.bin")
    depthroute("prepare", tmp_path / "text.txt", "--vocab", 257, "--out", tmp_path / "other")
    assert "another tokenizer" in refused("eval", model, "--data", tmp_path / "other" / "tokens_train_000000.bin")
    assert "another tokenizer" in refused("eval", model, "--data", tmp_path / "other", "--trust-tokens")


def test_a_folder_needs_no_training_tokens(depthroute: Run, model: Path, tmp_path: Path) -> None:
    data = write_tokens(tmp_path / "data" / "a_val_1.bin", [30, 33, 34] * 7).parent
    assert json.loads(depthroute("eval", model, "--data", data, "--json", "--trust-tokens").stdout)["tokens"] == 20


def test_a_prepared_folder_needs_no_training_files(depthroute: Run, model: Path, tmp_path: Path) -> None:
    data, text = tmp_path / "data", tmp_path / "text.txt"
    text.write_text("the quick brown fox\n" * 100)
    depthroute("prepare", text, "--tokenizer", model, "--out", data)
    whole = depthroute("eval", model, "--data", data).stdout
    (data / "tokens_train_000000.bin").unlink()
    assert depthroute("eval", model, "--data", data).stdout == whole
