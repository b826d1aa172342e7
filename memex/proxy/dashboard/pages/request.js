// One request: its ledger, its views as pictures, and one of them as text.

import { call, get } from "../api.js";
import { card, change, counted, dollars, h, line, millis, problem, tag, when, whole, words } from "../dom.js";
import { amended, link } from "../links.js";
import { choice, ours, usefulness } from "../parts/labels.js";
import { finder, isLikely, step, tabs } from "../parts/lists.js";
import { blind, left, messages, recalled } from "../parts/sent.js";
import { picture } from "../parts/window.js";
import { heading, load } from "./session.js";

const REASONS = {
  first_request:
    "This history was long already when it first arrived. Its bill without Memex assumes that the provider had " +
    "cached it, and the eviction's price assumes not.",
  window_full: "The window was full, so older messages left at this request.",
  price: "Reading the older messages from the cache had come to cost more than evicting them.",
  cache_expired: "The provider's cache had expired, so older messages left at no extra cost.",
  pins_changed: "The pins had changed, so the view was made anew.",
  forgotten: "Something in the last view was forgotten, so the view was made anew.",
};

const OWN = {
  keep_alive: "Memex sent this request itself, to keep the view in the provider's cache during a pause.",
  warm_up: "Memex sent this request itself, so that the server had the next view cached before it was needed.",
};

/** A cost in dollars where the model has a price, and else in fresh input tokens. */
const money = ({ ledger: { prices } }, cost) =>
  prices.usd_per_mtok === null ? `${whole(cost)} tokens` : dollars((cost * prices.usd_per_mtok) / 1e6);

export async function request(filters, id, params) {
  const trace = await get(["requests", id], { tenant: filters.tenant, picture: true });
  if (!trace.session || trace.action in OWN) return ledger(trace);
  const { tenant } = trace;
  // In shadow mode the planned view is the one worth reading: the model got the history as it is.
  const name = params.view ?? (trace.served ? "served" : "direct");
  const [found, view, { labels }, hits] = await Promise.all([
    load({ tenant }, trace.session),
    get(["requests", id, "sent"], { tenant, view: name }).catch((error) => error),
    get(["feedback"], { tenant, request_id: id }),
    params.find && call("POST", ["search"], { tenant }, { query: params.find, session: trace.session, limit: 25 }),
  ]);
  const [{ session, requests }, given] = [found, ours(labels)];
  const at = requests.findIndex((one) => one.id === id);
  const to = (other) =>
    at >= 0 && requests[other] && link(["sessions", session.id, requests[other].id], { find: params.find });
  const names = ["served", "shadow"].filter((one) => trace[one]);
  const vote = (page) =>
    usefulness(
      tenant,
      { request_id: id, page_id: page.id },
      given.find((label) => label.page_id === page.id),
    );
  const choices = tabs(
    [...names, "direct"].map((one) => [title(trace, one), amended({ view: one, offset: null }), one === name]),
  );
  const text = (...body) =>
    card(view.forwarded === false ? "A view that the model did not get" : "What the model got", null, choices, body);
  const beside =
    view.messages &&
    [
      blind(session, view),
      recalled(session, view, vote),
      left(session, view, params, hits && hits.results.filter(isLikely).map((hit) => hit.page_id)),
    ].filter(Boolean);
  return [
    heading(found, "requests"),
    h(
      ".heading",
      h("h2", at < 0 ? "An earlier request" : `Request ${whole(at + 1)} of ${whole(requests.length)}`),
      h("span.choice", step("Previous", to(at - 1)), step("Next", to(at + 1))),
    ),
    ledger(trace),
    h(
      ".row",
      names.map((one) => lane(trace, one)),
    ),
    verdict(trace, given),
    beside
      ? [
          finder("find", params.find, "Did the model see this? Type a name or a few words", "Find"),
          h(
            ".row.wide-first.top-aligned",
            text(messages(session, view, params)),
            beside.length > 0 && h(".page", beside),
          ),
        ]
      : text(problem(view)),
  ];
}

function title(trace, name) {
  const shadowed = trace.mode === "shadow";
  if (name === "direct") return shadowed || !trace.served ? "Sent as it came" : "The client's request";
  return name === "shadow" ? "Shadow policy" : shadowed ? "Would have been served" : "Served";
}

function ledger(trace) {
  const { ledger: sums } = trace;
  const fact = (name, ...value) => h("div", h("dt", name), h("dd", value));
  const reported = (name) => (Number.isInteger(sums.reported?.[name]) ? whole(sums.reported[name]) : "not reported");
  const marks = [
    trace.status >= 400 && tag(`status ${trace.status}`, "bad"),
    trace.degraded.map((part) => tag(`${part} degraded`, "bad")),
    trace.unplanned && tag(`shadow plan ${trace.unplanned}`, "bad"),
    !sums.direct_fits && tag("too long to go direct"),
    sums.cache_expired && tag("cache expired"),
    sums.direct_compacts && tag("without Memex, the client would compact here"),
    trace.read === "evicted" && tag("read evicted text again", "bad"),
    tag(words(trace.action)),
    h("span.name", trace.model),
    when(trace.time),
  ];
  const facts = h(
    "dl",
    fact(`Whole bill, ${sums.basis}`, money(trace, sums.cost)),
    fact("Without Memex", money(trace, sums.direct_cost)),
    trace.mode === "shadow" && trace.served
      ? fact("If active", change(sums.warm_direct_cost ? trace.served.cost / sums.warm_direct_cost : null))
      : fact("Result", change(sums.direct_cost ? sums.cost / sums.direct_cost : null)),
    fact("Cached tokens", reported("cached_tokens")),
    fact("Fresh tokens", reported("fresh_tokens")),
    fact("Memory rounds", sums.hidden_rounds),
    fact("Planning", millis(trace.plan_ms)),
    fact("First byte", millis(trace.first_byte_ms)),
  );
  const ids = [trace.caller_request_id, trace.traceparent].filter(Boolean);
  return card(
    h("code", trace.id),
    marks,
    trace.query && h("p.quote.clamped", trace.query),
    facts,
    trace.action in OWN && h("p.note", OWN[trace.action]),
    ids.length > 0 && h("p.note", `The caller's ids: ${ids.join(", ")}`),
  );
}

function lane(trace, name) {
  const view = trace[name];
  const marks = [
    view.budget_reason && tag(`over budget: ${view.budget_reason}`, "bad"),
    view.blind_steps > 0 && tag("blind step", "bad"),
    view.break_reason && tag(words(view.break_reason), "prefix"),
    tag(`epoch ${view.epoch}`),
    tag(view.selector),
  ];
  const note = `Modelled cost ${money(trace, view.cost)}. Prefix ${view.prefix}, config ${view.config_version}, ${trace.tokenizer}.`;
  return card(title(trace, name), marks, picture(view), eviction(trace, view), h("p.note", note));
}

/** Why the prefix changed at this request and, if messages left, what that cost and when it pays back. */
function eviction(trace, { break_reason: reason, eviction_cost: cost, payback_requests: requests }) {
  const payback = requests === null ? "It does not pay back." : `It should pay back in ${counted(requests, "request")}.`;
  const price =
    cost > 0 ? `The eviction added ${money(trace, cost)}. ${payback}` : `The eviction saved ${money(trace, Math.abs(cost))} at once.`;
  const text = [(cost !== null || reason !== "first_request") && REASONS[reason], cost !== null && price].filter(Boolean).join(" ");
  return text && h("p.eviction", text);
}

function verdict(trace, given) {
  if (trace.pair?.[1] !== "shadow") return null;
  const { both, only_served: served, only_shadow: shadow } = trace.overlap;
  const choices = [
    ["Served", { winner: "a" }],
    ["Tie", { winner: "tie" }],
    ["Shadow", { winner: "b" }],
  ];
  return h(
    ".verdict",
    h("span.muted", `${whole(both)} pages in both, ${whole(served)} only served, ${whole(shadow)} only shadow.`),
    "Which view is better?",
    choice(
      trace.tenant,
      { request_id: trace.id },
      choices,
      given.find((label) => label.b === "shadow"),
    ),
  );
}
