"""`--mix`, in `train` and `compare`."""

import json
import os
import random
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

SMALL = ["--layers", 1, "--width", 16, "--heads", 2, "--batch", 5, "--length", 16, "--eval-tokens", 512, "--lr", 0.02]
SMALL += ["--warmup", 1, "--dtype", "float32", "--threads", 1]
MIX = ["web=0.7", "code=0.3"]


@pytest.fixture(scope="module")
def prepared(depthroute, tmp_path_factory):
    """`web` and `code` have no letter in common. `other` has a tokenizer of its own."""
    folder = tmp_path_factory.mktemp("sets")
    for name, letters, count in (("web", "abcdefgh ", 200), ("code", "xyz", 12), ("other", "ijk", 12)):
        chance = random.Random(name)
        rows = [json.dumps({"text": "".join(chance.choices(letters, k=60))}) for _ in range(count)]
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
        tokenizer = ["--tokenizer", "sets/web"] if name == "code" else ["--vocab", 260]
        depthroute("prepare", f"{name}.jsonl", "--out", f"sets/{name}", "--held-out", 0.2, *tokenizer, cwd=folder)
    return folder / "sets"


@pytest.fixture(autouse=True)
def beside_the_sets(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(depthroute):
    return lambda out, *words: depthroute("train", *SMALL, "--steps", 8, "--out", out, "--json", *words)


@pytest.fixture
def compare(depthroute):
    return lambda *words: depthroute("compare", *SMALL, "--steps", 8, "--seeds", 1, "--out", "study", *words)


def logged(run, key):
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [row[key] for row in rows if key in row]


def weights(run):
    return Path(run, "model", "model.safetensors").read_bytes()


def results():
    return json.loads(Path("study/results.json").read_text())["variants"]


def write_tokens(name, tokens):
    Path(name).write_bytes(struct.pack(f"<256i{len(tokens)}H", 20240520, 1, len(tokens), *[0] * 253, *tokens))


def test_each_set_has_its_loss_and_the_whole_is_weighted_by_the_shares(depthroute, train):
    result = train("run", "--mix", *MIX)
    summary = json.loads(result.stdout)
    losses = summary["domain_losses"]
    assert logged("run", "domain_losses")[1:] == [losses]
    assert summary["held_out_loss"] == pytest.approx(0.7 * losses["web"] + 0.3 * losses["code"])
    assert f"(web {losses['web']:.4f}, code {losses['code']:.4f})" in result.stderr
    for name in ("web", "code"):
        words = ["--data", name, "--length", 16, "--max-tokens", 256, "--dtype", "float32", "--json"]
        assert json.loads(depthroute("eval", "run", *words).stdout)["loss"] == pytest.approx(losses[name], rel=1e-5)
    assert Path("run/model/tokenizer.json").read_bytes() == Path("web/tokenizer.json").read_bytes()


def test_a_share_of_zero_is_validated_and_not_trained_on(train):
    alone = json.loads(train("alone", "--data", "web").stdout)
    zero = json.loads(train("zero", "--mix", "code=0", "web=3").stdout)
    mixed = json.loads(train("mixed", "--mix", *MIX).stdout)
    assert weights("zero") == weights("alone")
    assert "domain_losses" not in alone
    assert zero["held_out_loss"] == zero["domain_losses"]["web"]
    assert zero["domain_losses"]["code"] > mixed["domain_losses"]["code"] + 0.5


def test_it_resumes_bit_for_bit_though_the_sets_have_moved(train, refused):
    constant = ["--schedule", "constant"]
    train("whole", "--mix", *MIX, *constant)
    train("parts", "--mix", *MIX, *constant, "--steps", 3)
    Path("code").rename("lang=c++")
    train("parts", "--mix", "web/=70", "lang=c++=30", *constant)
    assert weights("parts") == weights("whole")
    assert logged("parts", "domain_losses")[-1] == logged("whole", "domain_losses")[-1]
    words = ["train", *SMALL, *constant, "--steps", 8, "--out", "parts"]
    assert "share was 0.7, now 0.5" in refused(*words, "--mix", "web=1", "lang=c++=1")
    assert "other settings or data" in refused(*words, "--data", "web")


def test_it_goes_on_from_before_the_decay_under_the_modern_recipe(train):
    words = ["--mix", *MIX, "--recipe", "modern"]
    train("whole", *words)
    train("parts", *words, "--steps", 5)
    train("parts", *words)
    assert weights("parts") == weights("whole")


def test_masks_need_one_end_token_in_all_sets(train, refused):
    write_tokens("a.bin", [1, 2] * 50)
    write_tokens("b.bin", [1, 3] * 50)
    train("start", "--data", "a.bin", "--vocab", 8)
    config = shutil.copytree("start/model", "model") / Path("config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"eos_token_id": [2, 3]}))
    words = ["--from", "model", "--mix", "a.bin=1", "b.bin=1", "--mask-documents", "--batch", 1, "--length", 8]
    assert "different tokens (2 and 3)" in refused("train", "--out", "run", *words)


def test_two_ranks_give_the_losses_of_one(train):
    train("one", "--mix", *MIX)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port, "--nproc-per-node", 2]
    words = [*launch, "-m", "depthroute", "train", *SMALL, "--steps", 8, "--out", "two", "--mix", *MIX]
    subprocess.run([sys.executable, *map(str, words)], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    assert logged("two", "loss") == pytest.approx(logged("one", "loss"), rel=1e-4)
    assert logged("two", "domain_losses")[0] == pytest.approx(logged("one", "domain_losses")[0], rel=1e-4)


def test_it_says_which_sets_repeat(depthroute, train):
    warnings = [line for line in train("run", "--mix", *MIX, "--steps", 40).stderr.splitlines() if "repeat" in line]
    assert len(warnings) == 1
    assert "code" in warnings[0]
    words = ["compare", *SMALL, "--steps", 40, "--variants", "delta", "--dry-run", "--gflops", 1, "--mix", *MIX]
    tokens = json.loads(Path("code/dataset.json").read_text())["train"]["tokens"]
    text = depthroute(*words).stdout
    assert f"reads code {60 / ((tokens - 1) // 16):.2f} times" in text
    assert "reads web" not in text


def test_a_set_without_a_tokenizer_or_a_held_out_split(train, refused):
    write_tokens("extra.bin", list(range(100)))
    words = ["--mix", "web=1", "code=1", "extra.bin=2"]
    assert "extra.bin names no tokenizer" in refused("train", "--out", "run", *words)
    result = train("run", *words, "--trust-tokens")
    assert "extra.bin has no held-out split" in result.stderr
    summary = json.loads(result.stdout)
    assert summary["held_out_loss"] == pytest.approx(sum(summary["domain_losses"].values()) / 2)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "needs --data or --mix"),
        (["--data", "web", "--data", "code"], "write --mix"),
        (["--data", "web", "--mix", "code=1"], "not both"),
        (["--mix", "web", "code"], "PATH=SHARE"),
        (["--mix", "web=nan"], "PATH=SHARE"),
        (["--mix", "web=2", "code=-1"], "negative"),
        (["--mix", "web=0", "code=0"], "above 0"),
        (["--mix", "web=1", "code=1e-12"], "billionth"),
        (["--mix", "web=1", "./web/=1"], "twice"),
        (["--mix", "web=1", "absent=1"], "absent"),
        (["--mix", "web=1", "other=1", "--trust-tokens"], "different tokenizers"),
        (["--mix", "web=1", "short.bin=1", "--trust-tokens"], "short.bin has too little data"),
        (["--mix", "web=1", "large.bin=1", "--trust-tokens"], "outside the vocabulary"),
    ],
)
@pytest.mark.parametrize("command", [["train"], ["compare", "--variants", "delta"]], ids=["train", "compare"])
def test_bad_mixes(refused, command, words, expected):
    write_tokens("short.bin", [1, 2, 3])
    write_tokens("large.bin", [999] * 100)
    assert expected in refused(*command, *SMALL, "--out", "run", *words)
    assert not Path("run").exists()


def test_sets_must_end_their_documents_alike(refused):
    for name, end, other in (("web", "x", "y"), ("code", "y", "x")):
        config = Path(name, "tokenizer_config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"eos_token": end, "pad_token": other}))
    assert "end a document with different tokens" in refused("train", "--out", "run", "--mix", *MIX)


def test_a_file_gives_the_mix_and_a_flag_wins(train):
    Path("mix.toml").write_text('mix = ["web=0.7", "code=0.3"]')
    assert "mix: web 70%, code 30%" in train("file", "--config", "mix.toml").stderr
    assert "mix gives way to --data" in train("flag", "--config", "mix.toml", "--data", "web").stderr


def test_a_row_trains_on_its_own_mix_and_is_judged_by_the_studys(train, compare):
    own = "baseline@mix=web=1+code=9"
    assert "code" in compare("--mix", "./web=7", "./code=3", "--variants", "delta", own).stdout
    train("shared", "--mix", *MIX, "--variant", "delta")
    train("own", "--mix", "web=1", "code=9")
    rows = results()
    assert [weights(row["runs"][0]["run"]) for row in rows[1:]] == [weights("shared"), weights("own")]
    for row in rows:
        web, code = row["domains"]
        assert (web["name"], code["name"]) == ("web", "code")
        assert row["held_out_loss"] == pytest.approx(0.7 * web["held_out_loss"] + 0.3 * code["held_out_loss"])

    Path("code").rename("moved")
    compare("--mix", "web=7", "moved=3", "--variants", "delta", own, "--seeds", 2)
    assert [list(run["domain_losses"]) for run in results()[2]["runs"]] == [["web", "code"]] * 2


def test_a_row_may_add_a_set_to_the_studys_data(compare, refused):
    compare("--data", "web", "--variants", "baseline@mix=web=1+code=1")
    baseline, row = results()
    assert row["domains"] == []
    assert row["held_out_loss"] > baseline["held_out_loss"]
    words = ["compare", "--data", "web", "--out", "bad", "--variants", "baseline@mix=other=1"]
    assert "different tokenizers" in refused(*words)


def test_a_sweep_over_mixes_resumes_with_more_of_them(compare):
    mixes = ["./web=0.9+./code=0.1", "./web=0.1+./code=0.9"]
    assert "web 50%, code 50%" in compare("--variants", "baseline", "--sweep", "mix=" + ",".join(mixes)).stderr
    first, second = results()
    assert [first["point"], second["point"]] == [{"mix": mix} for mix in mixes]
    assert first["domains"][1]["held_out_loss"] > second["domains"][1]["held_out_loss"]
    again = compare("--variants", "baseline", "--sweep", "mix=" + ",".join(["web=1", *mixes]))
    assert again.stderr.count("already finished") == 2


def test_the_report_of_a_run_asks_for_its_largest_set(depthroute, train, refused):
    train("run", "--mix", "code=1", "web=2")
    Path("web").rename("moved")
    assert "web, the set that is inspected" in refused("report", "run", "--data", "code")
    depthroute("report", "run", "--data", "moved")
    assert Path("run/diagnostics.json").exists()
