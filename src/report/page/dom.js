// Building elements. Strings only ever become text nodes, so nothing from a prompt or a reply is read as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const distinct = (values) => [...new Set(values)];
const count = (number) => number.toLocaleString("en");
const fixed = (value) => (value == null ? "–" : value.toFixed(Math.abs(value) >= 100 ? 1 : 3).replace("-", "−"));
const interval = (row) => (row.low == null ? "" : `${fixed(row.low)} to ${fixed(row.high)}`);
const words = (name) => name.replaceAll("_", " ");

function groupBy(values, keyOf) {
  const groups = new Map();
  for (const value of values) {
    const key = keyOf(value);
    groups.has(key) ? groups.get(key).push(value) : groups.set(key, [value]);
  }
  return groups;
}

// A labelled list, hidden if there is nothing to choose. An option is a value, or a value and its text.
function choice(label, options, onchange) {
  const option = (entry) => html("option", { value: [entry].flat()[0] }, [entry].flat().at(-1));
  const select = html("select", { name: label.toLowerCase(), onchange }, options.map(option));
  return { select, node: html("label", { hidden: options.length < 2 }, label, select) };
}

// Draws `view` with the chosen values, and again on each change. A control's options may depend on those before it.
function withControls(controls, view) {
  const [bar, body, chosen] = [html("div", { class: "controls" }), html("div"), {}];
  const draw = (changed) => {
    const fields = Object.entries(controls).map(([label, optionsOf]) => {
      const options = optionsOf(chosen);
      if (!options.includes(chosen[label])) chosen[label] = options[0];
      const field = choice(label, options, (event) => {
        chosen[label] = event.target.value;
        draw(label);
      });
      field.select.value = chosen[label];
      return [label, field];
    });
    bar.replaceChildren(...fields.map(([, field]) => field.node));
    body.replaceChildren(html("div", {}, view(chosen)));
    fields.find(([label]) => label === changed)?.[1].select.focus();
  };
  draw();
  return [bar, body];
}

function table(heads, lines) {
  const line = (cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)));
  const head = html("thead", {}, html("tr", {}, heads.map((name) => html("th", {}, name))));
  return html("div", { class: "scroll" }, html("table", {}, head, html("tbody", {}, lines.map(line))));
}
