// What `inspect` measured on the trained models.

const inspected = (rows) => rows.filter((row) => row.diagnostics);
const deepest = (rows) => Math.max(...rows.map((row) => row.diagnostics.layers.length - 1));
const titled = (row, title) => (isStudy ? `${row.variant}: ${title}` : title[0].toUpperCase() + title.slice(1));

// Most weights are small, so the colours change fastest there.
const WEIGHT_COLORS = [0, 0.06, 0.16, 0.33, 0.6, 1].map((weight, index) => [weight, cssValue("--weights").split(" ")[index]]);

// "attention 2" reads after one layer, and "MLP 2" half a layer later.
function depthOf(reader, layers) {
  const [kind, number] = reader.name.split(" ");
  return kind === "final" ? layers + 1 : Number(number) + (kind === "MLP" ? 0.5 : 0);
}

function routingSection(allRows) {
  const rows = inspected(allRows).filter((row) => row.diagnostics.routing);
  if (rows.length === 0) return null;
  const maps = rows.map((row) => {
    const { sources, readers } = row.diagnostics.routing;
    const names = readers.map((reader) => reader.name);
    const colors = { colorscale: WEIGHT_COLORS, zmin: 0, zmax: 1 };
    const map = heatmap(sources, names, readers.map((reader) => reader.weights), ["source", "reader"], colors);
    return chart(titled(row, "routing weights"), "The mean over tokens. Each row adds up to 1.", map);
  });
  const sharpness = (title, caption, key) => {
    const traces = rows.map(({ variant, diagnostics: { routing, layers } }) =>
      variantLine(variant, routing.readers.map((reader) => depthOf(reader, layers.length - 1)), routing.readers.map((reader) => reader[key])),
    );
    return chart(title, caption, plot(traces, axis("layer", wholeTicks(deepest(rows))), axis("", { range: [0, 1.04] }), { height: 360 }));
  };
  return section(
    "Routing",
    "Which earlier results each sublayer reads, and how sharply it chooses among them.",
    variantLegend(rows),
    grid(
      maps,
      sharpness("Largest weight", "The mean over tokens. Higher is sharper.", "largest_weight"),
      sharpness("Entropy of the weights", "1 for equal weights, and 0 for a single source.", "entropy"),
    ),
  );
}

function diagnosticsSection(allRows) {
  const rows = inspected(allRows);
  if (rows.length === 0) return null;
  const sizes = (key, format = count) => listed(distinct(rows.map((row) => format(row.diagnostics[key]))));
  const column = (list, key) => list.map((entry) => entry[key]);
  const byLayer = (title, caption, key, unit) => {
    const traces = rows.map(({ variant, diagnostics }) => {
      const layers = diagnostics.layers.slice(diagnostics.layers[0][key] == null ? 1 : 0);
      return variantLine(variant, column(layers, "layer"), column(layers, key));
    });
    return chart(title, caption, plot(traces, axis("layer", wholeTicks(deepest(rows))), axis(unit)));
  };
  const removal = (name, key) => {
    const traces = rows.map(({ variant, diagnostics: { removal, loss } }) =>
      variantLine(variant, column(removal, "layers"), column(removal, key).map((without) => without && without - loss)),
    );
    const across = axis("last layers without it", wholeTicks(deepest(rows)));
    return chart(`Removing ${name}`, "How much the loss rises.", plot(traces, across, axis("nats per token", { rangemode: "tozero" })));
  };
  const mixes = rows.some((row) => row.diagnostics.layers.some((layer) => layer.value_similarity !== layer.value_similarity_mixed));
  const { train, held_out: heldOut } = content.manifest.data;
  const set = (heldOut ?? train).mix?.reduce((largest, next) => (next.share > largest.share ? next : largest));
  const split = `${heldOut ? "held-out" : "training"} tokens${set ? ` of ${set.name}` : ""}`;
  return section(
    "Diagnostics",
    `Measured on ${sizes("tokens")} ${split} in rows of ${sizes("length")}, ` +
      (isStudy ? "with each variant’s first finished seed, so without error bars." : `at step ${sizes("step")}.`) +
      " Layer 0 is the embedding.",
    variantLegend(rows),
    grid(
      byLayer("Likeness to the first values", "A token’s own values against those in layer 1.", "first_value_similarity", "cosine"),
      mixes && byLayer("Likeness after mixing", "The same for the values that attention reads.", "first_value_similarity_mixed", "cosine"),
      byLayer("Token similarity: values", "Between a row’s tokens, in a layer’s own values.", "value_similarity", "cosine"),
      mixes && byLayer("Token similarity: mixed values", "The same in the values that attention reads.", "value_similarity_mixed", "cosine"),
      byLayer("Token similarity: hidden states", "Near 1, tokens have become alike.", "hidden_similarity", "cosine"),
      byLayer("PCA dimension", `Components, of ${sizes("width")}, with 99% of the variance.`, "pca_dimension", "components"),
      byLayer("Spread of attention", `Entropy of token importance; at most ${sizes("length", (length) => fixed(Math.log(length), 2))}.`, "importance_entropy", "nats"),
      byLayer("Attention sink", "The first token’s share of all attention.", "first_token_share", "share"),
      removal("attention", "attention"),
      removal("the MLP", "mlp"),
    ),
  );
}
