// Builds elements and formats figures. A string only ever becomes a text node, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** Make an element, as in `h("a.big.red", {href}, ...children)`. Attributes are optional, and a falsy child is skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const node = fill(document.createElement(tag || "div"), attributes, rest);
  node.classList.add(...classes);
  return node;
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const short = (value) => COMPACT.format(value).replace("K", "k");
export const whole = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
export const millis = (ms) => (ms === null ? "–" : ms >= 1000 ? `${short(ms / 1000)} s` : `${short(ms)} ms`);
export const dollars = (value) =>
  `$${value.toLocaleString("en", value && value < 0.1 ? { minimumSignificantDigits: 2, maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;
export const when = (seconds, parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" }) =>
  new Date(seconds * 1000).toLocaleString(undefined, { hourCycle: "h23", ...parts });

/** A cost against going direct, in words and in colour. */
export function change(ratio) {
  if (ratio === null) return h("span.muted", "–");
  if (Math.abs(1 - ratio) < 0.005) return h("span.muted", "same");
  return ratio < 1 ? h("span.good", `saves ${percent(1 - ratio)}`) : h("span.bad", `loses ${percent(ratio - 1)}`);
}

export const words = (name) => name.replaceAll("_", " ");
/** A name of any length, cut to one short line. */
export const line = (text) => h("span.line", { title: text }, text);
/** A name that must be told from others like it, so it wraps and is never cut. */
export const name = (text) => h("span.name", text);
export const tag = (text, kind = "plain") => h(`span.tag.${kind}`, text);
export const key = (kind, ...text) => h("span.key", h(`i.${kind}`), text);
export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), h(".aside", aside)), body);
export const empty = (title, ...body) => h("section.card.empty", h("h2", title), body);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

/** Make a table. A column named ">name" is aligned right, and `attributes(index)` gives the attributes of a row. */
export function table(columns, rows, attributes = () => ({})) {
  const side = (tag, at) => (columns[at].startsWith(">") ? `${tag}.right` : tag);
  const head = h(
    "tr",
    columns.map((column, at) => h(side("th", at), column.replace(/^>/, ""))),
  );
  const body = rows.map((cells, row) =>
    h(
      "tr",
      attributes(row),
      cells.map((cell, at) => h(side("td", at), { "data-column": columns[at].replace(/^>/, "") }, cell)),
    ),
  );
  return h(".scroll", h("table", h("thead", head), h("tbody", body)));
}
