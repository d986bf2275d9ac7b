// The gallery. It holds every item, but builds only a page of cards at a time.

const PAGE = 36;
const { items, pictures } = data.gallery;

const scoreOf = (item, run, score) => item.results[run]?.scores?.[score];

// What a run's score is compared with: people's ratings, or else another run's score.
function counterpart(run, score) {
  const isOwn = (row) => row.run === data.runs[run].name && row.score === score && row.statistic === "spearman";
  const row = data.agreement.find(isOwn);
  if (row && data.human) return { label: `people's ${words(row.column)}`, of: (item) => item.human[row.column] };
  const other = data.runs.findIndex((own, index) => (row ? own.name === row.against : index !== run && own.scores.includes(score)));
  if (other < 0) return null;
  const theirs = row?.column ?? score;
  return { label: `${data.runs[other].name}'s ${theirs}`, of: (item) => scoreOf(item, other, theirs) };
}

// How far apart two values put each item, as a share of the list. Ranks make scales comparable.
function disagreements(first, second) {
  const both = items.filter((item) => first(item) != null && second(item) != null);
  const [own, theirs] = [first, second].map((valueOf) => {
    const ranks = new Map();
    let below = 0;
    for (const [value, tied] of [...groupBy(both, valueOf)].sort((a, b) => a[0] - b[0])) {
      ranks.set(value, (below + tied.length / 2) / both.length);
      below += tied.length;
    }
    return (item) => ranks.get(valueOf(item));
  });
  return new Map(both.map((item) => [item, Math.abs(own(item) - theirs(item))]));
}

function picture(number, alt, boxes = []) {
  const found = pictures[number];
  if (!found) return html("div", { class: "absent" }, "no picture");
  const [width, height] = found.size;
  const box = ([left, top, right, bottom]) =>
    svg("rect", { x: left, y: top, width: Math.max(0, right - left), height: Math.max(0, bottom - top) });
  const overlay = boxes.length > 0 && svg("svg", { class: "boxes", viewBox: `0 0 ${width} ${height}` }, boxes.map(box));
  return html("div", { class: "picture" }, html("img", { src: `data:image/jpeg;base64,${found.jpeg}`, alt }), overlay);
}

// The prompt, with the words that the image misses marked.
function markedPrompt(prompt, missed = []) {
  const pieces = missed.flatMap((phrase) => (prompt.toLowerCase().includes(phrase.toLowerCase()) ? phrase : phrase.split(/[\s,]+/)));
  const escaped = pieces.filter(Boolean).sort((a, b) => b.length - a.length).map((piece) => piece.replace(/[^\p{L}\p{N}\s]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`));
  if (!escaped.length) return prompt;
  const pattern = new RegExp(`(?<![a-z0-9])(${escaped.join("|")})(?![a-z0-9])`, "iu");
  return prompt.split(pattern).map((piece, index) => (index % 2 ? html("mark", {}, piece) : piece));
}

const figures = (entries) => entries.map(([name, value]) => html("span", { class: "figure" }, words(name), html("b", {}, fixed(value))));

function verdicts(result, name) {
  if (!result) return null;
  const check = ([question, answer, score]) => html("li", { class: score != null && score < 0.5 ? "failed" : null }, question, " ", html("b", {}, answer));
  const more = [
    result.criteria && html("div", { class: "figures" }, figures(Object.entries(result.criteria))),
    result.reasons?.map(([request, reason]) => html("p", {}, html("b", {}, words(request)), " ", reason)),
    result.checks && html("ul", {}, result.checks.map(check)),
  ].filter(Boolean);
  return html("div", { class: "result" }, [
    data.runs.length > 1 && html("div", { class: "who" }, name),
    result.scores && html("div", { class: "figures" }, figures(Object.entries(result.scores))),
    result.error && html("p", { class: "failed" }, html("b", {}, `Unscored: ${words(result.error.kind)}. `), result.error.message),
    result.error?.reply && html("blockquote", {}, result.error.reply),
    more.length > 0 && html("details", {}, html("summary", {}, result.reasons || result.checks ? "Reasons" : "Sub-scores"), more),
  ]);
}

function card(item, run, showsPrompt) {
  const [own, people] = [item.results[run] ?? {}, Object.entries(item.human)];
  const shown = [...item.inputs.map((number) => picture(number, "what it was made from")), picture(item.image, item.prompt ?? item.id, own.boxes)];
  return html("article", { class: item.inputs.length ? "card wide" : "card" }, html("div", { class: "pictures" }, shown), [
    html("h4", {}, item.generator, html("small", {}, [item.id, item.category].filter(Boolean).join(" · "))),
    item.prompt && (showsPrompt || own.missed) && html("p", { class: "prompt" }, markedPrompt(item.prompt, own.missed)),
    item.results.map((result, index) => verdicts(result, data.runs[index].name)),
    people.length > 0 && html("div", { class: "result" }, html("div", { class: "who people" }, "people"), html("div", { class: "figures" }, figures(people))),
  ]);
}

// As wide as its cards, so that prompts with few images share a row.
function titled(title, cards) {
  const group = html("div", { class: "group" }, html("h3", {}, title), html("div", { class: "cards" }, cards));
  group.style.setProperty("--cards", cards.reduce((sum, own) => sum + (own.classList.contains("wide") ? 2 : 1), 0));
  return group;
}

function gallery() {
  for (const item of items) {
    const said = item.results.flatMap((result) => [result?.error?.message, result?.reasons, result?.checks]);
    item.text = [item.prompt, item.id, item.generator, item.category, said].flat(4).join("\n").toLowerCase();
  }
  const [list, status, more] = [html("div"), html("p", { class: "faint", id: "matches", "aria-live": "polite" }), html("button", {}, "Show more")];
  const scores = data.runs.flatMap((run, index) => distinct([run.main, ...run.scores]).map((score) => [index, score]));
  const scoreName = ([run, score]) => (data.runs.length > 1 ? `${data.runs[run].name}: ${score}` : score);
  const filter = (label, field) => {
    const values = distinct(items.map((item) => item[field])).filter((value) => value != null).sort();
    return choice(label, values.length > 1 ? [["", "all"], ...values] : [""], draw);
  };
  const orders = [["prompt", "side by side"], ["low", "lowest first"], ["high", "highest first"]];
  const canDisagree = scores.some(([run, score]) => counterpart(run, score));
  const fields = {
    order: choice("Order", canDisagree ? [...orders, ["disagreement", "largest disagreements"]] : orders, draw),
    score: choice("Score", scores.map((score, index) => [index, scoreName(score)]), draw),
    generator: filter("Generator", "generator"),
    task: filter("Task", "task"),
    category: filter("Category", "category"),
    state: choice("Show", [["", "all"], "scored", "unscored"], draw),
  };
  const search = html("input", { type: "search", name: "search", placeholder: "prompt, id or reason", oninput: draw });

  function draw() {
    const chosen = Object.fromEntries(Object.entries(fields).map(([name, field]) => [name, field.select.value]));
    const [[run, score], wanted] = [scores[chosen.score], search.value.trim().toLowerCase()];
    const isWanted = (item) =>
      ["generator", "task", "category"].every((field) => !chosen[field] || item[field] === chosen[field]) &&
      (!chosen.state || (item.results[run] && !item.results[run].error === (chosen.state === "scored"))) &&
      item.text.includes(wanted);
    const [value, other] = [(item) => scoreOf(item, run, score), chosen.order === "disagreement" && counterpart(run, score)];
    const apart = other ? disagreements(value, other.of) : new Map();
    const standing = { low: value, high: (item) => -value(item), disagreement: (item) => -apart.get(item) }[chosen.order];
    const found = items.filter(isWanted);
    const last = (number) => (Number.isFinite(number) ? number : Number.MAX_VALUE);
    const pages = standing
      ? found.sort((a, b) => last(standing(a)) - last(standing(b))).map((item) => [item])
      : [...groupBy(found, (item) => `${item.task}\n${item.prompt ?? item.id}\n${item.inputs.length ? item.id : ""}`).values()];
    const compared = chosen.order !== "disagreement" ? "" : other ? `, by how differently ${score} and ${other.label} rank them` : `; ${score} has nothing to disagree with`;
    status.textContent = `${count(found.length)} of ${count(items.length)} items${compared}`;

    const grid = html("div", { class: standing ? "cards" : "groups" });
    list.replaceChildren(grid);
    more.onclick = () => {
      for (let room = PAGE; room > 0 && pages.length; ) {
        const group = pages[0].splice(0, PAGE);
        if (!pages[0].length) pages.shift();
        const cards = group.map((item) => card(item, run, Boolean(standing)));
        grid.append(...(standing ? cards : [titled(group[0].prompt ?? group[0].id, cards)]));
        room -= group.length;
      }
      more.hidden = !pages.length;
    };
    more.onclick();
  }
  draw();
  const sampled = data.gallery.total > items.length && html("p", { class: "faint" }, `A random ${count(items.length)} of the ${count(data.gallery.total)} items are shown, by whole prompts.`);
  return [sampled, html("div", { class: "controls" }, html("label", { class: "grows" }, "Search", search), Object.values(fields).map((field) => field.node)), status, list, more];
}
