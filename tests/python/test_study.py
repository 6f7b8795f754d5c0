"""depthroute.study: the rule on losses from anywhere, and studies as DataFrames."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from depthroute import CommandError, study

SMALL = {"layers": 2, "width": 16, "heads": 2, "vocab": 320, "batch": 2, "length": 16, "threads": 1, "eval_tokens": 256}


def test_one_variant_gets_the_paired_t_interval():
    baseline, mine = np.array([3.0, 3.2, 3.1, 3.3]), np.array([2.9, 3.12, 2.99, 3.21])
    (row,) = study.judge({"baseline": baseline, "mine": pd.Series(mine)}).itertuples()
    assert (row.variant, row.verdict) == ("mine", "better")
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(mine, baseline).confidence_interval())
    assert study.judge({"baseline": baseline, "mine": mine}, against="mine").verdict.tolist() == ["worse"]
    assert study.judge({"baseline": baseline, "mine": mine}, margin=0.5).verdict.tolist() == ["equivalent"]


def test_a_diverged_seed_withholds_the_verdict():
    losses = {"baseline": [3, 3.1, 3.2], "a": [2, 2.1, math.nan], "b": [2, None, 2.2], "c": [math.inf] * 3}
    assert study.judge(losses).verdict.tolist() == ["withheld"] * 3


@pytest.mark.parametrize(
    ("losses", "expected"),
    [({"a": [1, 2]}, "no 'baseline'"), ({"baseline": [1, 2], "a": [1]}, "each seed"), ({"baseline": []}, "each seed")],
)
def test_losses_that_make_no_pairs_are_refused(losses, expected):
    with pytest.raises(ValueError, match=expected):
        study.judge(losses)


def test_a_study_runs_from_keywords_and_opens_as_frames(prepared_text, tmp_path, capfd):
    flags = {"variants": ["delta", "svformer"], "seeds": 2, "steps": 4, "sweep": {"clip": [1, 2]}, "shuffle": False}
    ran = study.compare(data=prepared_text, out=tmp_path, **flags, **SMALL)
    assert capfd.readouterr().out == ""
    stored = json.loads((tmp_path / "results.json").read_text())
    assert json.loads((tmp_path / ran.runs.folder[0] / "run.json").read_text())["settings"]["shuffle"] is False
    assert ran.results["sweep:clip"].tolist() == [1, 1, 1, 2, 2, 2]
    assert [ran.results.low[1], ran.results.high[1]] == stored["variants"][1]["interval"]
    ends = ran.curves[ran.curves.step == 4]
    assert ends.held_out_loss.tolist() == ran.runs.held_out_loss.tolist()
    assert ends.seconds.tolist() == pytest.approx(ran.runs.seconds.tolist())
    assert ran.curves[ran.curves.step == 0].held_out_loss.tolist() == ran.runs.start_loss.tolist()
    assert study.load(tmp_path, against="delta").results.difference[1] == pytest.approx(-ran.results.difference[1])

    stored["variants"][1]["variant"] = "<script>"
    (tmp_path / "results.json").write_text(json.dumps(stored))
    shown = study.load(tmp_path)._repr_html_()
    assert ("<table" in shown, "<script>" in shown, "&lt;script&gt;" in shown) == (True, False, True)

    with pytest.raises(CommandError, match="no flag --seds"):
        study.compare(data=prepared_text, out=tmp_path, variants="delta", seds=2)
    with pytest.raises(ValueError, match=r"has no results\.json"):
        study.load(tmp_path / "absent")
