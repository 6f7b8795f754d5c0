"""`bench`: the shape of its results, whatever the machine's speed."""

import json

import pytest

SMALL = ["--layers", 2, "--width", 32, "--vocab", 64, "--batch", 2, "--length", 16, "--rounds", 3, "--steps", 1]


def test_measures_each_variant_against_the_baseline(depthroute):
    baseline, delta = json.loads(depthroute("bench", *SMALL, "--variants", "delta", "--json").stdout)["variants"]
    assert (baseline["variant"], baseline["relative_speed"], baseline["relative_memory"]) == ("baseline", 1, 1)
    assert delta["parameters"] == baseline["parameters"] + 2 * 4 * 32
    slowest, fastest = delta["tokens_per_second_range"]
    assert 0 < slowest <= delta["tokens_per_second"] <= fastest
    assert delta["relative_memory"] == pytest.approx(delta["peak_memory_bytes"] / baseline["peak_memory_bytes"])


def test_prints_a_table(depthroute):
    lines = depthroute("bench", *SMALL, "--variants", "svformer", "--recompute").stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["variant", "baseline", "svformer"]


def test_refuses_a_model_that_cannot_fit(refused):
    assert "this machine has" in refused("bench", "--preset", "delta-8b", "--width", 32768, "--layers", 200)
