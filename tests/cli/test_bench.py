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


def test_a_table_that_is_looked_up_costs_no_flops(depthroute):
    rows = json.loads(depthroute("bench", *SMALL, "--variants", "value-embedding", "--json").stdout)["variants"]
    baseline, with_tables = (row["model_gflops"] / row["tokens_per_second"] for row in rows)
    assert with_tables == pytest.approx(baseline)


def test_prints_a_table(depthroute):
    lines = depthroute("bench", *SMALL, "--variants", "svformer", "--recompute").stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["variant", "baseline", "svformer"]


def test_refuses_a_model_that_cannot_fit(refused):
    assert "this machine has" in refused("bench", "--preset", "delta-8b", "--width", 32768, "--layers", 200)


GENERATE = ["bench", "--task", "generate", "--prompt-tokens", 20, "--new-tokens", 4, "--rounds", 3]


def test_generation_counts_what_a_step_reads(depthroute):
    shape = ["--preset", "value-82m", "--layers", 4, "--width", 32, "--vocab", 64, "--dtype", "float32"]
    result = json.loads(depthroute(*GENERATE, *shape, "--batch", 3, "--variants", "svformer", "--json").stdout)
    baseline, svformer = result["variants"]
    assert baseline["cache_bytes"] == 3 * 20 * (4 * 2 * 32 * 4)
    assert svformer["cache_bytes"] / baseline["cache_bytes"] == 5 / 8
    for measured in (baseline, svformer):
        # The embedding of an untied model is only looked up, and the steps see 21 to 24 positions.
        weights = 4 * (measured["parameters"] - 64 * 32)
        decode = measured["decode"]
        assert decode["bytes_per_step"] == weights + measured["cache_bytes"] / 20 * 22.5
        read = decode["tokens_per_second"] / 3 * decode["bytes_per_step"]
        assert decode["bandwidth_share"] == pytest.approx(read / result["peak_bytes_per_second"])
        for speed in (measured["prefill"], decode):
            slowest, fastest = speed["tokens_per_second_range"]
            assert 0 < slowest <= speed["tokens_per_second"] <= fastest


def test_generation_takes_a_folder_with_variants_that_it_lacks(depthroute, model):
    # Every token ends a text, which must not shorten the run.
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(61))}))
    text = depthroute(*GENERATE, model, "--variants", "delta+resformer-learnable", "--profile").stdout
    assert "baseline, prefill" in text
    assert "delta+resformer-learnable, decode" in text
    assert "sampling" in text


def test_generation_times_a_folders_own_variant(depthroute, fixtures):
    result = json.loads(depthroute(*GENERATE, fixtures / "conformance" / "authors-delta", "--json").stdout)
    assert [measured["variant"] for measured in result["variants"]] == ["baseline", "delta"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bench", "--new-tokens", 4], "--new-tokens does not go with --task train"),
        (["bench", "folder"], "MODEL does not go with --task train"),
        ([*GENERATE, "--length", 4], "--length does not go with --task generate"),
        ([*GENERATE, "folder", "--layers", 4], "--layers does not go with a MODEL"),
        ([*GENERATE, "--batch", 65536, "--prompt-tokens", 1_000_000], "this machine has"),
    ],
)
def test_refuses_what_does_not_fit_the_task(refused, words, message):
    assert message in refused(*words)
