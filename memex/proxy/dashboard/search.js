// Searching the archive, and saying which results were useful.

import { call, get } from "./api.js";
import { empty, h, problem, tag, when } from "./dom.js";
import { ours, usefulness } from "./labels.js";
import { text } from "./request.js";

export function search({ tenant }, session) {
  const input = h("input", {
    type: "search",
    required: "",
    "aria-label": "Search the archive",
    placeholder: "Words, or a question",
  });
  const results = h(
    ".results",
    empty(
      "Search the archive",
      h("p", "Results that you mark as useful or not are what ", h("code", "memex train"), " learns from."),
    ),
  );
  let turn = 0;

  async function run(event) {
    event.preventDefault();
    const [query, mine] = [input.value, ++turn];
    results.ariaBusy = "true";
    const shown = await Promise.all([
      call("POST", ["search"], { tenant }, { query, session, limit: 20 }),
      get(["feedback"], { tenant, session, kind: "page", source: "person" }),
    ]).then(
      ([found, { labels }]) => hits(query, found.results, ours(labels)),
      (error) => [problem(error)],
    );
    if (mine !== turn) return;
    results.replaceChildren(...shown);
    results.ariaBusy = "false";
  }

  requestAnimationFrame(() => input.focus());
  const scope = session && h("p.note", `In session ${session}. `, h("a", { href: "#/search" }, "Search everything"));
  return h(".narrow", h("form.ask", { onsubmit: run }, input, h("button.primary", "Search")), scope, results);
}

function hits(query, found, given) {
  if (!found.length) return [empty("Nothing found", h("p", "Try other words. There is no query syntax."))];
  return found.map((hit) => {
    const about = { query, session: hit.session, page_id: hit.page_id };
    const label = given.find((one) => !one.request_id && Object.keys(about).every((name) => one[name] === about[name]));
    const place = [
      tag(hit.role),
      h("a", { href: `#/sessions/${hit.session}` }, `${hit.session} #${hit.position}`),
      when(hit.time),
      h("span.score", hit.confidence.toFixed(2)),
    ];
    const whole = text(hit.tenant, { id: hit.page_id, hint: "The whole page" });
    return h(
      "article.card",
      h("header", h(".aside", place), usefulness(hit.tenant, about, label)),
      h("pre", hit.text),
      whole,
    );
  });
}
