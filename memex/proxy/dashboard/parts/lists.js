// What long lists have in common: paging, tabs, a field to search in, and text with its matches marked.

import { get } from "../api.js";
import { h, problem, whole } from "../dom.js";
import { amended, go } from "../links.js";

export const offsetOf = (params) => Math.max(0, Math.floor(Number(params.offset)) || 0);

/** A Previous or Next button, which keeps the focus on the next page. Without `href` it is disabled. */
export const step = (text, href) =>
  h("button", { "data-keep": text, "aria-disabled": !href, onclick: () => href && go(href) }, text);

export function pager(offset, size, total, [back, on] = ["Newer", "Older"]) {
  const to = (at) => amended({ offset: at, page: null });
  const last = Math.floor((total - 1) / size) * size;
  return (
    (total > size || offset > 0) &&
    h(
      "span.choice",
      h(
        "span.muted",
        `${whole(Math.min(offset + 1, total))} to ${whole(Math.min(offset + size, total))} of ${whole(total)}`,
      ),
      step(back, offset > 0 && to(Math.max(0, offset - size))),
      step(on, offset < last && to(offset + size)),
      total > 3 * size && step(offset < last ? "Last" : "First", to(offset < last ? last : 0)),
    )
  );
}

/** A row of tabs. Each of `choices` is `[text, href, whether it is the current one]`. */
export const tabs = (choices) =>
  h(
    "nav.tabs",
    choices.map(([text, href, current]) =>
      h("a", { href, "aria-current": current ? "page" : null, "data-keep": text }, text),
    ),
  );

/** A search field that sets the page's parameter `name`. */
export function finder(name, value, label, button, more = {}) {
  const input = h("input", {
    type: "search",
    value: value ?? "",
    "aria-label": label,
    placeholder: label,
    "data-keep": name,
    ...more,
  });
  const submit = (event) => {
    event.preventDefault();
    input.focus();
    go(amended({ [name]: input.value.trim(), offset: null }));
  };
  return h("form.ask", { onsubmit: submit }, input, h("button.primary", button));
}

/** A pattern that finds `wanted` in any letter case, and also where JSON has escaped it, as in `M\u00fcller`. */
export function patternOf(wanted) {
  const spellings = (char) => {
    if (char < "\x80") return char.replace(/[\\^$.*+?()[\]{}|]/, "\\$&");
    const codes = [char.toLowerCase(), char.toUpperCase()].map((one) => one.charCodeAt(0).toString(16).padStart(4, "0"));
    return `(?:${char}|\\\\{1,8}u(?:${codes.join("|")}))`;
  };
  return new RegExp(`(${wanted.split("").map(spellings).join("")})`, "i");
}

/** `text` with each match of `wanted` highlighted. */
export const marked = (text, wanted) =>
  wanted ? text.split(patternOf(wanted)).map((piece, at) => (at % 2 ? h("mark", piece) : piece)) : text;

/** Whether a search hit is likely enough to be shown without asking. */
export const isLikely = (hit) => hit.confidence >= 0.05;

/** A page's hint, which opens to its whole text. With `sent`, the lines that this text holds are marked. */
export function opener(tenant, page, sent) {
  const body = h("pre");
  const lines = (text) =>
    text.split(/(?<=\n)/).map((one) => (one.trim() && sent.includes(one.trim()) ? h("mark", one) : one));
  const load = async () => {
    if (body.hasChildNodes()) return;
    try {
      const { text } = await get(["pages", page.id], { tenant });
      body.append(h("span", sent ? lines(text) : text));
    } catch (error) {
      body.append(problem(error));
    }
  };
  return h("details", { ontoggle: load }, h("summary", page.hint), body);
}
