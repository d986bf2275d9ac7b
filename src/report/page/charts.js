// Charts as SVG. Saved on their own, they lack the page's colours and fall back on ones for paper.

const CHART_STYLE = `
  text { fill: var(--ink, #1b2230); font: 13px system-ui, Helvetica, Arial, sans-serif }
  text.faint { fill: var(--faint, #5d6778); font-size: 12px }
  .rule { stroke: var(--line, #dfe3ea) }
  .zero { stroke: var(--faint, #5d6778); stroke-dasharray: 3 3 }
  .mark { fill: var(--accent, #2f5fd0) } .bar { stroke: var(--accent, #2f5fd0); stroke-width: 2.5; stroke-linecap: round }
  .people .mark { fill: var(--people, #b3590a) } .people .bar { stroke: var(--people, #b3590a) }`;

const text = (x, y, content, anchor = "start", kind = null) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "central", class: kind }, content);
const clipped = (name, most) => (name.length > most ? `${name.slice(0, most - 1)}…` : name);
const labelWidth = (labels, most) => 14 + 7 * Math.min(most, Math.max(...labels.map((label) => label.length)));
const chartWidth = () => Math.max(330, Math.min(540, document.documentElement.clientWidth - 66));

function figure(title, width, height, ...content) {
  const size = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  const chart = svg("svg", size, svg("style", {}, CHART_STYLE), content);
  const save = (event) => {
    event.target.href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(chart))}`;
  };
  const link = html("a", { href: "#", download: `${title.replace(/\W+/g, "-")}.svg`, onclick: save }, "Save SVG");
  return html("figure", {}, html("figcaption", {}, html("span", {}, title), link), html("div", { class: "scroll" }, chart));
}

// A linear scale with a little room around the values, and round ticks.
function scale(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const room = (most - least || 1) / 25;
  const [low, high] = [least - room, most + room];
  const rough = (high - low) / Math.max(4, Math.min(7, Math.abs(to - from) / 50));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  place.ticks = Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(6)));
  return place;
}

const across = (x, top, bottom, marksZero) =>
  x.ticks.map((tick) => [
    svg("line", { x1: x(tick), x2: x(tick), y1: top, y2: bottom, class: marksZero && tick === 0 ? "zero" : "rule" }),
    text(x(tick), bottom + 12, String(tick).replace("-", "−"), "middle", "faint"),
  ]);

// A value with its interval on each line. A row has `label`, `value`, `low` and `high`.
function intervalChart(title, rows, { marksZero = false } = {}) {
  const shown = rows.filter((row) => row.value != null).slice(0, 60);
  if (!shown.length) return null;
  const width = chartWidth();
  const most = Math.floor(width / 17);
  const [left, bottom] = [labelWidth(shown.map((row) => row.label), most), 8 + 30 * shown.length];
  const ends = shown.flatMap((row) => [row.value, row.low ?? row.value, row.high ?? row.value]);
  const x = scale(marksZero ? [0, ...ends] : ends, left + 8, width - 62);
  const line = (row, index) => {
    const y = 19 + 30 * index;
    return svg("g", { class: row.isPeople ? "people" : null }, svg("title", {}, `${row.label}: ${interval(row)}`), [
      text(0, y, clipped(row.label, most)),
      row.low != null && svg("line", { x1: x(row.low), x2: x(row.high), y1: y, y2: y, class: "bar" }),
      svg("circle", { cx: x(row.value), cy: y, r: 5, class: "mark" }),
      text(width, y, fixed(row.value), "end"),
    ]);
  };
  return figure(title, width, bottom + 24, across(x, 0, bottom, marksZero), shown.map(line));
}

// A histogram for each generator, each scaled to its own highest bin.
function histogramChart(title, { low, high, generators }, order) {
  const names = order.filter((name) => Object.hasOwn(generators, name)).slice(0, 24);
  if (!names.length) return null;
  const [width, left, bottom] = [chartWidth(), labelWidth(names, 18), 46 * names.length];
  const x = scale([low, high], left + 8, width - 16);
  const row = (name, index) => {
    const [counts, base] = [generators[name], 46 * (index + 1) - 2];
    const step = Math.max(3, (x(high) - x(low)) / counts.length);
    const bar = (own, bin) => {
      const height = (36 * own) / Math.max(...counts);
      const box = { x: x(low) + bin * step, y: base - height, width: step - 1, height, rx: 1, class: "mark" };
      return own > 0 && svg("rect", box, svg("title", {}, `${count(own)} items`));
    };
    const ground = svg("line", { x1: left, x2: width - 8, y1: base, y2: base, class: "rule" });
    return [text(0, base - 12, clipped(name, 18)), ground, counts.map(bar)];
  };
  return figure(title, width, bottom + 24, across(x, 0, bottom), names.map(row));
}

function scatterChart(title, points, [xLabel, yLabel]) {
  if (points.length < 2) return null;
  const [width, bottom] = [chartWidth(), 290];
  const x = scale(points.map((point) => point[0]), 48, width - 16);
  const y = scale(points.map((point) => point[1]), bottom, 30);
  const level = (tick) => [
    svg("line", { x1: 48, x2: width - 16, y1: y(tick), y2: y(tick), class: "rule" }),
    text(40, y(tick), String(tick), "end", "faint"),
  ];
  // One path for all points keeps thousands of them quick to draw.
  const dots = distinct(points.map(([a, b]) => `M${Math.round(x(a)) - 3} ${Math.round(y(b))}a3 3 0 1 0 0-.1`)).join("");
  return figure(title, width, bottom + 46, across(x, 30, bottom), y.ticks.map(level), [
    svg("path", { d: dots, class: "mark", opacity: 0.6 }),
    text(0, 10, `↑ ${yLabel}`, "start", "faint"),
    text(width - 16, bottom + 34, `${xLabel} →`, "end", "faint"),
  ]);
}

// Categories down, generators across. A row has `category`, `generator`, `value` and `n`.
function heatMap(title, rows, generators) {
  const categories = distinct(rows.map((row) => row.category)).slice(0, 120);
  const [left, cell] = [labelWidth(categories, 44), Math.max(72, labelWidth(generators, 14))];
  const values = rows.map((row) => row.value).filter((value) => value != null);
  const [least, most] = values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
  const share = (value) => (least >= 0 && most <= 1 ? value : (value - least) / (most - least || 1));
  const square = (row) => {
    const [column, line] = [generators.indexOf(row.generator), categories.indexOf(row.category)];
    if (row.value == null || column < 0 || line < 0) return null;
    const [x, y] = [left + cell * column, 28 + 26 * line];
    const fill = `hsl(${share(row.value) < 0.5 ? 22 : 214} 78% ${96 - 62 * Math.abs(share(row.value) - 0.5)}%)`;
    const label = text(x + cell / 2 - 1, y + 12, row.value.toFixed(2), "middle");
    label.style.fill = "#1b2230";
    return svg("g", {}, svg("title", {}, `${row.n} items`), svg("rect", { x, y, width: cell - 2, height: 24, rx: 3, fill }), label);
  };
  return figure(title, left + cell * generators.length, 30 + 26 * categories.length, [
    generators.map((name, column) => text(left + cell * (column + 0.5), 12, clipped(name, 14), "middle", "faint")),
    categories.map((name, line) => text(0, 40 + 26 * line, clipped(name, 44))),
    rows.map(square),
  ]);
}
