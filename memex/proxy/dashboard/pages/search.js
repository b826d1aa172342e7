// Searching the archive, and saying which results were useful.

import { call, get } from "../api.js";
import { counted, empty, h, line, tag, when } from "../dom.js";
import { link } from "../links.js";
import { ours, usefulness } from "../parts/labels.js";
import { finder, isLikely, marked, opener } from "../parts/lists.js";

export async function search({ tenant, user }, { q: query, session }) {
  const scope = { tenant, user: session ? "" : user };
  // The labels are asked for in any case, so that a proxy which wants a key says so at once.
  const [found, { labels }] = await Promise.all([
    query && call("POST", ["search"], scope, { query, session, limit: 20 }),
    get(["feedback"], { tenant, session, kind: "page", source: "person" }),
  ]);
  const intro = h("p", "Results that you mark as useful or not are what ", h("code", "memex train"), " learns from.");
  return h(
    ".narrow",
    finder("q", query, "Words, or a question", "Search", { "data-first": "" }),
    session &&
      h(
        "p.note",
        "In ",
        h("a", { href: link(["sessions", session]) }, "one session"),
        ". ",
        h("a", { href: link(["search"], { q: query }) }, "Search everything"),
      ),
    found ? hits(query, found.results, ours(labels)) : empty("Search the archive", intro),
  );
}

function hits(query, found, given) {
  const row = (hit) => {
    const about = { query, session: hit.session, page_id: hit.page_id };
    const label = given.find((one) => !one.request_id && Object.keys(about).every((name) => one[name] === about[name]));
    const place = [
      tag(hit.role),
      h(
        "a",
        { href: link(["sessions", hit.session], { page: hit.page_id }) },
        line(`#${hit.position} of ${hit.session_name || hit.session_opening || hit.session}`),
      ),
      hit.user && tag(line(hit.user)),
      hit.tenant !== "default" && tag(line(hit.tenant)),
      when(hit.time),
      h("span.score", `${Math.round(100 * hit.confidence)}% match`),
    ];
    return h(
      "article.card",
      h("header", h(".aside", place), usefulness(hit.tenant, about, label)),
      h("pre", marked(hit.text, query)),
      opener(hit.tenant, { id: hit.page_id, hint: "The whole page" }, hit.text),
    );
  };
  const [likely, weak] = [found.filter(isLikely), found.filter((hit) => !isLikely(hit))];
  return [
    likely.length ? likely.map(row) : empty("Nothing found", h("p", "Try other words. There is no query syntax.")),
    weak.length > 0 &&
      h("details.weak", h("summary.muted", counted(weak.length, "unlikely result")), h(".page", weak.map(row))),
  ];
}
