"""The figure of the results page: what each pathway gains under each recipe, and what is left of that in time."""

import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

Json = dict[str, Any]
STYLES: list[Json] = [{"color": "#2f7de1", "marker": "o"}, {"color": "#d9660f", "marker": "s"}]


def seed_differences(rows: dict[str, Json], name: str) -> list[float]:
    """NaN where either run diverged."""
    pairs = zip(rows[name]["runs"], rows["baseline"]["runs"], strict=True)
    return [(ours["held_out_loss"] or math.nan) - (theirs["held_out_loss"] or math.nan) for ours, theirs in pairs]


def draw(recipes: dict[str, dict[str, Json]], variants: list[str], path: Path) -> None:
    """`recipes` holds each recipe's rows by variant, under the name for its legend."""
    matplotlib.rcParams.update({"font.size": 10, "svg.fonttype": "none", "svg.hashsalt": "depthroute"})
    figure = Figure(figsize=(9, 1.4 + 0.42 * len(variants)), layout="constrained")
    loss = figure.add_subplot(1, 2, 1, xlabel="loss minus the baseline's, in nats\n(left is better)")
    time = figure.add_subplot(1, 2, 2, xlabel="the baseline's time for that loss, as a multiple\n(right of 1 pays)")
    for index, (rows, style) in enumerate(zip(recipes.values(), STYLES, strict=True)):
        for line, name in enumerate(variants):
            place, row = line - 0.17 + 0.34 * index, rows[name]
            cost = row["cost"] or {}
            for axes, value, ends, verdict in [
                (loss, row["difference"], row["interval"], row["verdict"]),
                (time, cost.get("time_ratio"), cost.get("time_interval"), cost.get("verdict")),
            ]:
                if ends and value is not None and verdict != "withheld":
                    axes.plot(ends, [place, place], color=style["color"], linewidth=1.2)
                    axes.plot([value], [place], markersize=5, **style)
            seeds = seed_differences(rows, name)
            loss.plot(seeds, [place] * len(seeds), "|", color=style["color"], markersize=7, alpha=0.7)
    for axes, even, names in [(loss, 0, variants), (time, 1, [""] * len(variants))]:
        axes.axvline(even, color="black", linewidth=0.8)
        axes.set_yticks(range(len(variants)), names)
        axes.set_ylim(len(variants) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    keys = [*(Line2D([], [], **style) for style in STYLES), Line2D([], [], color="grey", marker="|", linestyle="")]
    figure.legend(keys, [*recipes, "one seed"], loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})
