"""The study files in configs/, and the `extends` and `sizes` that they are written with."""

import json
from pathlib import Path

import pytest

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
WITHOUT_SIZES = {"reproduce.toml", "reproduce-claims.toml", "fine-tune-qwen3-0.6b.toml"}
STUDIES = sorted(path.name for path in CONFIGS.glob("*.toml") if path.name not in WITHOUT_SIZES)
DRY_RUN = ["compare", "--dry-run", "--gflops", 100, "--json", "--config"]


@pytest.fixture
def estimate(depthroute):
    return lambda *words: json.loads(depthroute(*DRY_RUN, *words).stdout)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_has_a_size_for_a_cpu_and_the_papers(estimate, model, name):
    offline = ["--from", model] if "fine-tuning" in name else []
    cpu, paper = (estimate(CONFIGS / name, "--size", size, *offline)["variants"] for size in ["cpu", "paper"])
    assert {row["variant"] for row in cpu} == {row["variant"] for row in paper} > {"baseline"}
    assert all(row["seconds"] < 3600 and row["memory_bytes"] < 2e9 for row in cpu)
    assert all(row["tokens"] > 3e8 for row in paper)
    assert f"`{Path(name).stem}`" in (CONFIGS.parent / "docs" / "studies.md").read_text()


def test_the_claims_study_has_the_rows_of_the_reproduction(estimate):
    crossed, claims = (estimate(CONFIGS / name) for name in ["reproduce.toml", "reproduce-claims.toml"])
    assert (crossed["runs"], claims["runs"]) == (40, 56)
    assert [row["variant"] for row in claims["variants"][:10]] == [row["variant"] for row in crossed["variants"]]


def test_a_file_wins_over_what_it_extends_and_a_size_over_its_file(estimate, tmp_path):
    (tmp_path / "my base").mkdir()
    (tmp_path / "my base" / "a.toml").write_text("batch = 1\nlength = 1\n[sizes.x]\nbatch = 2\nlength = 2\nsteps = 2")
    text = "extends = 'my base/a.toml'\r\nvariants = ['delta']\r\nlength = 3\r\n[sizes.x]\r\ntokens = 60\r\n[sizes.y]"
    (tmp_path / "b.toml").write_text(text, encoding="utf-16")

    def budget(*words):
        row = estimate(tmp_path / "b.toml", *words)["variants"][0]
        return row["steps"], row["tokens"]

    assert budget("--size", "x") == (10, 60)
    assert budget("--size", "x", "--steps", 5, "--length", 7) == (5, 70)
    assert budget("--size", "y") == (400, 1200)


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("[sizes.a]\n[sizes.b]", [], "needs --size a or b"),
        ("[sizes.a]", ["--size", "b"], "has no size 'b'; choose a"),
        ("[sizes.a]\nstpes = 1", ["--size", "a"], "c.toml:2: unknown key 'stpes'"),
        ("sizes = [1]", [], "must hold tables"),
        ("extends = 'c.toml'", [], "circle"),
        ("extends = 'absent.toml'", [], "absent.toml"),
        ("[sweep]\nlr = [1, 2]", [], "write sweep = ["),
    ],
)
def test_bad_files(refused, tmp_path, text, words, expected):
    (tmp_path / "c.toml").write_text(text)
    assert expected in refused(*DRY_RUN, tmp_path / "c.toml", "--variants", "delta", *words)
