// The answer, in a sentence and a table.

const isBaseline = (row) => row.variant === "baseline";
const byPoint = (rows) => [...Map.groupBy(rows, (row) => JSON.stringify(row.point)).values()];

function headlineOfPoint(rows) {
  const others = rows.filter((row) => !isBaseline(row));
  const names = (verdict) => others.filter((row) => row.verdict === verdict).map((row) => row.variant);
  const subject = (some, one, many) => `${listed(some)} ${some.length === 1 ? one : many}`;
  const [better, worse, same, noise, lone, lost] = ["better", "worse", "equivalent", "within noise", "one seed", null].map(names);
  if (rows.every((row) => row.held_out_loss == null)) return ["Every run diverged."];
  if (others.length === 0) return ["Only the baseline was trained, so there is nothing to compare."];
  if (lone.length === others.length) {
    return ["One seed cannot tell a difference from noise.", "Add seeds with --seeds to get intervals."];
  }
  if (noise.length === others.length) {
    return [
      "No variant differs from the baseline by more than noise.",
      "Every interval includes zero. That does not show them to be equal: more seeds would narrow the intervals.",
    ];
  }
  return [
    better.length > 0 && `${subject(better, "beats", "beat")} the baseline.`,
    worse.length > 0 && `${subject(worse, "is", "are")} worse than the baseline.`,
    same.length > 0 && `${subject(same, "is", "are")} equivalent to the baseline.`,
    ...others.map((row) => row.reason && `${row.variant} has no verdict: ${row.reason}.`),
    noise.length > 0 && `${subject(noise, "is", "are")} within noise.`,
    lone.length > 0 && `${subject(lone, "has", "have")} only one pair of finished runs, and so no interval.`,
    lost.length > 0 && `${subject(lost, "has", "have")} no pair of finished runs to compare.`,
  ].filter(Boolean);
}

function headlineOfSweep(points) {
  const rows = points.flat().filter((row) => !isBaseline(row));
  const tallies = [...Map.groupBy(rows, (row) => row.variant)].map(([variant, own]) => {
    const parts = [...Map.groupBy(own, (row) => row.verdict ?? "no finished pair")];
    return `${variant}: ${listed(parts.map(([verdict, some]) => `${verdict} at ${some.length} of ${own.length}`))}.`;
  });
  const winners = distinct(rows.filter((row) => row.verdict === "better").map((row) => row.variant));
  const always = winners.filter((name) => rows.every((row) => row.variant !== name || row.verdict === "better"));
  const names = always.length > 0 ? always : winners;
  const where = `${always.length > 0 ? "all" : "some of the"} ${points.length} settings`;
  if (names.length > 0) return [`${listed(names)} ${names.length === 1 ? "beats" : "beat"} the baseline at ${where}.`, ...tallies];
  if (rows.every((row) => row.interval == null)) return headlineOfPoint(points.flat()).slice(0, 1).concat(tallies);
  return [`No variant is shown to beat the baseline at any of the ${points.length} settings.`, ...tallies];
}

function resultsTable(rows) {
  const hasPoints = byPoint(rows).length > 1;
  return table(
    [
      ["Variant", (row) => variantLabel(row.variant)],
      hasPoints && ["Setting", (row) => isBaseline(row) && pointText(row.point)],
      ["Verdict", (row) => (row.held_out_loss == null ? verdictBadge("diverged") : verdictBadge(row.verdict))],
      ["Why", (row) => (hasPoints && row.reason) || DASH],
      ["Best rate", (row) => (row.lr == null ? DASH : `${row.lr}${row.lr_at_edge ? " (edge)" : ""}`)],
      ["Difference", (row) => signed(row.difference)],
      ["95% interval", (row) => span(row.interval)],
      ["Held-out loss", (row) => fixed(row.held_out_loss)],
      ["Perplexity", (row) => fixed(row.perplexity, 2)],
      ["Speed", (row) => ratio(row.relative_speed)],
      ["Seeds to settle", (row) => count(row.seeds_needed)],
    ],
    rows,
  );
}

function divergedRuns() {
  const texts = content.rows.flatMap((row) =>
    row.runs
      .filter((run) => run.diverged_at != null)
      .map((run) => {
        const name = [row.variant, pointText(row.point), `seed ${run.seed}`].filter(Boolean).join(", ");
        return `${name} diverged at step ${count(run.diverged_at)}.`;
      }),
  );
  const summary = `${plural(texts.length, "run")} diverged, and ${texts.length === 1 ? "is" : "are"} left out`;
  const list = element("details.problem", element("summary", summary), texts.map((text) => element("p", text)));
  return texts.length > 0 && Object.assign(list, { open: texts.length <= 3 });
}

function answer([headline, ...details], ...rest) {
  const node = element("section", element("p.headline", headline), details.length > 0 && element("p.details", details.join(" ")), rest);
  return Object.assign(node, { id: "verdict" });
}

function studyVerdict() {
  const tuned = content.results.best_rates;
  const rows = tuned.length > 0 ? tuned : content.rows;
  const points = byPoint(rows);
  const sentences = points.length > 1 ? headlineOfSweep(points) : headlineOfPoint(rows);
  const notes = [
    "Loss is in nats per token, and a negative difference is better. Runs of one seed start from the same weights and " +
      "read the same rows. The intervals all hold together in 95% of studies, and count the noise of " +
      (rows.some((row) => row.counts_text === false && !row.reason) ? "the seeds, but not that of the held-out text. " : "the seeds and of the held-out text. ") +
      `A difference within ${content.results.margin} nats does not count.`,
    tuned.length > 0 &&
      "Each variant stands at its own best learning rate, chosen on these same runs. A rate at the edge is the " +
        "lowest or highest tried, so a better one may lie beyond it.",
  ];
  return answer(
    sentences,
    element("div.card", resultsTable(rows)),
    divergedRuns(),
    notes.map((text) => text && element("p.note", text)),
  );
}

function runVerdict() {
  const [run] = content.rows;
  const { mean, tokens } = run.curves.held_out;
  const planned = content.manifest.settings.steps;
  const result =
    mean.length > 0
      ? `a held-out loss of ${fixed(mean.at(-1))} after ${count(tokens.at(-1))} tokens`
      : `a training loss of ${fixed(run.loss)} after ${count(run.tokens)} tokens`;
  const figures = [
    ["Perplexity", fixed(mean.length > 0 ? Math.exp(mean.at(-1)) : null, 2)],
    ["Steps", count(run.steps)],
    ["Time in steps", duration(run.seconds)],
    ["Tokens per second", count(run.tokens_per_second)],
    ["Peak memory", bytes(run.peak_memory_bytes)],
    ["Parameters", count(run.parameters)],
  ].filter(([, value]) => value !== DASH);
  return answer(
    [`${run.variant} reached ${result}.`, "One run has no error bars: depthroute compare says whether a variant helps."],
    run.steps < planned && element("p.problem", `The run is unfinished, at step ${count(run.steps)} of ${count(planned)}.`),
    element("dl.figures", figures.map(([name, value]) => element("div.card", element("dt", name), element("dd", value)))),
  );
}
