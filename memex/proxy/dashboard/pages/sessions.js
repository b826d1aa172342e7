// The list of sessions, and finding one.

import { get } from "../api.js";
import { card, counted, empty, h, line, short, tag, when } from "../dom.js";
import { link } from "../links.js";
import { finder, offsetOf, pager } from "../parts/lists.js";

const SIZE = 50;

export async function sessions({ tenant, user }, params, offer) {
  const [offset, { q }] = [offsetOf(params), params];
  const { sessions: found, total } = await get(["sessions"], { tenant, user, q, offset, limit: SIZE, preview: true });
  offer({ tenant: found.map((one) => one.tenant), user: found.map((one) => one.user) });
  if (!total && !q)
    return empty(
      "No sessions yet",
      h("p", "Each conversation that passes through the proxy is archived and listed here."),
    );
  return [
    finder("q", q, "Words, a user, or a session's or request's id", "Find"),
    total
      ? card(counted(total, "session"), pager(offset, SIZE, total), h(".items", found.map(sessionRow)))
      : empty("No session matches", h("p", "Try other words, or a whole id.")),
  ];
}

export function sessionRow(one) {
  const href = link(["sessions", one.id, ...(one.request_id ? [one.request_id] : [])], { page: one.match?.page_id });
  return h(
    ".item",
    h(
      ".what",
      h("a.title", { href }, one.opening || one.name || one.id),
      one.match && h("p.quote.clamped", one.match.text),
      h(".aside", h("code", line(one.name || one.id)), marks(one)),
    ),
    h(
      ".facts",
      h("span", when(one.updated)),
      h("span", `${counted(one.messages, "message")}, ${short(one.tokens)} tokens`),
    ),
  );
}

/** The tags of a session: its user, tenant, workspace, kind and model. */
export const marks = (one) => [
  one.user && h("a", { href: link(["users", one.user], { tenant: one.tenant }) }, line(one.user)),
  one.tenant !== "default" && tag(line(one.tenant)),
  one.workspace && tag(line(one.workspace), "prefix"),
  one.agent && tag("subagent"),
  one.side_call && tag("side call"),
  line(one.model),
];
