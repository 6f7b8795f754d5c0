"""A report's tables for a paper, in LaTeX and Markdown."""

import math
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from . import Request

Json = dict[str, Any]
DASH = "–"


def row_label(row: Json) -> str:
    return ", ".join([row["variant"], *(f"{name}={value}" for name, value in row["point"].items())])


def answered_rows(content: Request) -> list[Json]:
    """In a sweep of the rate, each variant at its best."""
    rows: list[Json] = content["results"]["best_rates"] or content["rows"]
    return rows


def finished(row: Json) -> list[Json]:
    return [run for run in row["runs"] if run["diverged_at"] is None]


def shown(value: float | None, form: str) -> str:
    return DASH if value is None or math.isnan(value) else format(value, form)


def mean_and_deviation(values: list[float]) -> str:
    series = pd.Series(values, dtype=float)
    return shown(series.mean(), ".4f") + (f" ± {series.std():.4f}" if len(values) > 1 else "")


def with_interval(value: float | None, ends: list[float] | None, form: str) -> str:
    return shown(value, form) + (f" [{ends[0]:{form}}, {ends[1]:{form}}]" if ends else "")


def verdict_text(judged: Json) -> str:
    return ": ".join(filter(None, [judged.get("verdict"), judged.get("reason")])) or DASH


def result_line(row: Json, against: str) -> dict[str, str]:
    cost = row["cost"] or {}
    return {
        "Variant": row_label(row),
        "Rate": shown(row.get("lr"), "g") + " (edge)" * row.get("lr_at_edge", False),
        "Pathway rate": shown(row.get("pathway_lr"), "g"),
        "Seeds": str(len(finished(row))),
        "Held-out loss (mean ± SD)": mean_and_deviation([run["held_out_loss"] for run in finished(row)]),
        f"Difference from {against} [95%]": with_interval(row["difference"], row["interval"], "+.4f"),
        "Verdict": verdict_text(row) if finished(row) else "diverged",
        "Speed": shown(cost.get("speed") or row["relative_speed"], ".2f"),
        "Token ratio [95%]": with_interval(cost.get("token_ratio"), cost.get("token_interval"), ".2f")
        + " (extrapolated)" * cost.get("extrapolated", False),
        "Time ratio [95%]": with_interval(cost.get("time_ratio"), cost.get("time_interval"), ".2f"),
        "Verdict in time": verdict_text(cost),
        "Parameters": f"{row['parameters']:,}",
    }


def domain_line(row: Json) -> dict[str, str]:
    names = [domain["name"] for domain in row["domains"]]
    return {"Variant": row_label(row)} | {
        f"{name} (mean ± SD)": mean_and_deviation([run["domain_losses"][name] for run in finished(row)])
        for name in names
    }


def tables_of(content: Request) -> Iterator[tuple[str, pd.DataFrame]]:
    if content["kind"] != "study":
        return
    rows = answered_rows(content)
    table = pd.DataFrame(result_line(row, content["results"]["against"]) for row in rows)
    yield "results", table.loc[:, (table != DASH).any()]
    if rows[0]["domains"]:
        yield "domains", pd.DataFrame(map(domain_line, rows))


def lines_of(table: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(cell.split()) for cell in line] for line in [list(table.columns), *table.to_numpy().tolist()]]


# pandas' own escaping leaves <, > and |, which LaTeX's default fonts print as other signs.
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"±": r"$\pm$", DASH: "--", "[": "{[}", "*": "{*}"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def to_latex(table: pd.DataFrame) -> str:
    def cell_text(cell: str) -> str:
        return re.sub(r"(?<![\w=])-(?=\d)", "$-$", cell.translate(str.maketrans(LATEX)))

    header, *body = (" & ".join(map(cell_text, line)) + r" \\" for line in lines_of(table))
    begin = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    lines = [r"% Needs \usepackage{booktabs}.", begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def to_markdown(table: pd.DataFrame) -> str:
    header, *body = ([re.sub(r"[\\`*_\[<>|&~$]", r"\\\g<0>", cell) for cell in line] for line in lines_of(table))
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *body])
