"""NumPy's and Megatron's files give the losses that the same tokens give in llm.c's."""

import json
import struct

import numpy as np
import pytest

TOKENS = np.arange(120) * 7 % 36


def write_megatron(prefix, documents):
    lengths = np.array([len(document) for document in documents], "<i4")
    offsets = 2 * (np.cumsum(lengths) - lengths).astype("<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
    bounds = np.arange(len(lengths) + 1, dtype="<i8")
    prefix.with_suffix(".idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + bounds.tobytes())
    np.concatenate(documents).astype("<u2").tofile(prefix.with_suffix(".bin"))


@pytest.fixture
def evaluate(depthroute, model):
    return lambda data: depthroute("eval", model, "--data", data, "--length", 16, "--trust-tokens", "--json")


def test_every_integer_type_and_format_gives_one_loss(evaluate, tmp_path):
    (tmp_path / "llmc.bin").write_bytes(struct.pack("<256i120H", 20240520, 1, 120, *[0] * 253, *TOKENS))
    kinds = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
    for index, (kind, part) in enumerate(zip(kinds, TOKENS.reshape(8, 3, 5), strict=True)):
        with (tmp_path / f"web_val_{index}.npy").open("wb") as file:
            array = part if index % 2 else part.ravel()
            np.lib.format.write_array(file, array.astype(kind), version=(1 + index % 3, 0))
    expected = evaluate(tmp_path / "llmc.bin").stdout
    assert evaluate(tmp_path).stdout == expected
    write_megatron(tmp_path / "web", np.split(TOKENS, [36, 72]))
    result = evaluate(tmp_path / "web")
    assert result.stdout == expected
    assert "end token" not in result.stderr


def test_documents_without_an_end_token_get_a_warning(evaluate, tmp_path):
    write_megatron(tmp_path / "web", np.split(TOKENS, [10, 50]))
    assert "--append-eod" in evaluate(tmp_path / "web.idx").stderr


def test_a_pattern_trains_with_its_validation_shard(depthroute, tmp_path):
    for name in ("edu_val_000000", "edu_train_000001", "edu_train_000002", "other_train_000001"):
        np.save(tmp_path / name, TOKENS.astype("u2"))
    sizes = ("--steps", 1, "--batch", 1, "--length", 16, "--layers", 1, "--width", 32)
    depthroute("train", "--data", tmp_path / "edu_*.npy", "--out", tmp_path / "run", *sizes)
    data = json.loads((tmp_path / "run" / "run.json").read_text())["data"]
    assert (data["train"]["tokens"], data["held_out"]["tokens"]) == (240, 120)
