// The list of sessions, and one session's requests.

import { get } from "./api.js";
import { chart, legend } from "./charts.js";
import { card, counted, empty, h, short, table, tag, when, whole } from "./dom.js";
import { request } from "./request.js";

const SESSIONS = 500;
const REQUESTS = 1000;
const names = new Map();

export async function sessions({ tenant }, offer) {
  const { sessions: found, total } = await get(["sessions"], { tenant, limit: SESSIONS });
  offer({ tenant: found.map((one) => one.tenant) });
  if (!total)
    return empty(
      "No sessions yet",
      h("p", "Each conversation that passes through the proxy is archived and listed here."),
    );
  found.forEach((one) => names.set(one.id, one.name));
  const largest = Math.max(1, ...found.map((one) => one.tokens));
  const rows = found.map((one) => [
    [
      h("a.line", { href: `#/sessions/${one.id}` }, one.name || one.id),
      one.side_call && tag("side call"),
      one.workspace && tag(one.workspace),
    ],
    one.tenant,
    h("span.line", one.model),
    whole(one.messages),
    whole(one.tokens),
    h(".meter", h("i.tail", { style: { width: `${(100 * one.tokens) / largest}%` } })),
    when(one.updated),
  ]);
  const aside =
    found.length < total ? `The newest ${whole(found.length)} of ${whole(total)}` : counted(total, "session");
  return card("Sessions", aside, table(["Session", "Tenant", "Model", ">Messages", ">Tokens", "", ">Updated"], rows));
}

export async function session(id, requestId) {
  const { requests, cursor } = await get(["requests"], { session: id, limit: REQUESTS });
  const search = h("a", { href: `#/search/${id}` }, "Search this session");
  if (!requests.length)
    return empty(
      "No traces of this session",
      h("p", "They have passed their retention, or it was imported. Its messages are still archived."),
      search,
    );
  requests.reverse();
  const chosen = requestId ? requests.findIndex((one) => one.id === requestId) : requests.length - 1;
  const link = (at) => `#/sessions/${id}/${requests[at].id}`;
  const lane = (name, field) => requests.map((one) => one[name]?.[field] ?? null);
  const series = [
    { name: "History", kind: "system", shape: "area", values: requests.map((one) => one.ledger.history_tokens) },
    { name: "Window", kind: "system", shape: "dashes", values: lane("served", "window_tokens") },
    { name: "Shadow view", kind: "prefix", shape: "line", values: lane("shadow", "tokens") },
    { name: "View", kind: "tail", shape: "area", values: lane("served", "tokens") },
  ].filter((one) => one.values.some((value) => value !== null));
  const growth = chart({
    name: "Tokens of each request",
    series,
    format: short,
    label: (at) => `${at + 1}`,
    title: (at) => `Request ${at + 1}, ${when(requests[at].time)}`,
    pick: (at) => location.replace(link(at)),
    chosen,
  });
  const step = (text, at) =>
    h("button", { disabled: chosen >= 0 && requests[at] ? null : "", onclick: () => location.replace(link(at)) }, text);
  const place =
    chosen < 0
      ? "An earlier request"
      : `Request ${whole(chosen + 1)} of ${cursor ? "the newest " : ""}${whole(requests.length)}`;
  return [
    h(".heading", h("h1", names.get(id) || id), search),
    card("Tokens of each request", legend(series.filter((one) => one.shape !== "dashes")), growth),
    h(".heading", h("h1", place), h("span.choice", step("Previous", chosen - 1), step("Next", chosen + 1))),
    await request(requests[0].tenant, requestId ?? requests.at(-1).id),
  ];
}
