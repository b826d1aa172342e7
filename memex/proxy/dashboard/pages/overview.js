// The report: totals, cost and cache reuse over time, the newest view, other settings, and the two policies.

import { get } from "../api.js";
import { chart, legend } from "../parts/charts.js";
import {
  card,
  change,
  counted,
  dollars,
  empty,
  h,
  key,
  millis,
  name,
  percent,
  short,
  table,
  tag,
  when,
  whole,
} from "../dom.js";
import { link } from "../links.js";
import { banner, trial } from "../parts/modes.js";
import { picture } from "../parts/window.js";

const SOURCES = { judge: "model-labelled", person: "person", opened: "opened by the model" };
const DAY_S = 86400;
const MOST_GROUPS = 100;

const PERIODS = {
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  0: "All kept",
};
export const period = (since) =>
  PERIODS[since] ?? (/^[\d.]+ ?[smhdw]$/.test(since) ? `Last ${since}` : `Since ${since}`);

/** The first page. With no period chosen it shows the last week. If that is empty it shows all, and updates `filters`. */
export async function overview(filters, offer) {
  const asked = { ...filters, since: filters.since || "7d" };
  const [report, { requests }] = await Promise.all([
    get(["report"], { ...asked, by: "tenant,model,mode" }),
    get(["requests"], { ...asked, differing: true, limit: 1 }),
  ]);
  offer({ tenant: report.tenants, model: report.rows.map((row) => row.model) });
  if (!report.total.requests) {
    const [last] = (await get(["requests"], { tenant: filters.tenant, brief: true, limit: 1 })).requests;
    if (last && !filters.since) return overview(Object.assign(filters, { since: "0" }), offer);
    return last
      ? empty("No requests match these filters", h("p", `The last one came on ${when(last.time)}.`))
      : [banner(report), nothing(report)];
  }
  const [newest] = requests;
  const trace = newest && (await get(["requests", newest.id], { tenant: newest.tenant, picture: true }));
  const cost = report.total.cost_usd === null ? { unit: "", format: short } : { unit: "_usd", format: dollars };
  const whatIfs = report.what_ifs
    .filter((one) => one.windows.length)
    .map((one) => whatIf(one, report.tenants.length > 1));
  const modes = ["active", "shadow"].filter((mode) => report.modes[mode]);
  return [
    banner(report),
    modes.map((mode) => [
      modes.length > 1 && h("h2", `Requests in mode ${mode}`),
      tiles(report.modes[mode], cost, mode === "shadow"),
    ]),
    h(".row", report.trials.map(trial)),
    h(".row", overTime(report.timeline, cost, !report.modes.active)),
    h(".row.wide-first", trace && newestView(trace), whatIfs.length === 1 && whatIfs),
    whatIfs.length > 1 && h(".row", whatIfs),
    h(
      ".row",
      report.comparisons.map((one) => comparison(one, report.modes.shadow ? ">Main policy" : ">Served")),
      answers(report),
    ),
    groups(report, cost),
  ];
}

function nothing({ policies }) {
  if (policies.length && policies.every((one) => one.mode === "off"))
    return empty(
      "Memex is off",
      h("p", "With ", h("code", "mode: off"), " requests go upstream untouched, and nothing is recorded of them."),
      h("p", "Set ", h("code", "mode: shadow"), " to see what Memex would do, or ", h("code", "mode: active"), "."),
    );
  const base = new URL("v1", location.href).href;
  return empty(
    "No requests yet",
    h("p", "Point a client at this proxy, and what each request cost will appear here."),
    h("pre", `export OPENAI_BASE_URL=${base}`),
    h(
      "p",
      "With ",
      h("code", "mode: shadow"),
      " requests go upstream untouched, and this page shows what Memex would have done.",
    ),
  );
}

function tiles(total, { unit, format }, shadowed) {
  const tile = (title, mark, figure, beside, ...note) =>
    h("section.card.tile", h("header", h("h2", title), mark), h(".figure", h("b", figure), beside), h("p", note));
  const own = { "keep-alive": total.keep_alives, "warm-up": total.warm_ups, "memory round": total.hidden_rounds };
  const extra = Object.entries(own).flatMap(([what, count]) => (count ? counted(count, what) : []));
  const cached = total.measured
    ? `${short(total.reported_cached_tokens)} tokens reported, ${short(total.modelled_cached_tokens)} modelled`
    : "The upstream reports no cached tokens";
  const troubles = { degraded: total.degraded, "over budget": total.over_budget, unanswered: total.unbilled };
  const trouble = Object.entries(troubles).map(
    ([what, count]) => count > 0 && [", ", h("span.bad", `${whole(count)} ${what}`)],
  );
  return h(
    ".tiles",
    shadowed
      ? tile(
          "Whole bill if active",
          tag("modelled"),
          format(total[`projected_cost${unit}`] ?? 0),
          change(total.projected_cost_ratio),
          `Without Memex, modelled alike: ${format(total[`projected_direct_cost${unit}`] ?? 0)}`,
          total.unplanned > 0 && `. Both leave out ${counted(total.unplanned, "request")} with no plan`,
        )
      : tile(
          "Whole bill",
          tag(total.basis),
          format(total[`cost${unit}`] ?? 0),
          change(total.cost_ratio),
          `Without Memex, modelled: ${format(total[`direct_cost${unit}`] ?? 0)}`,
          total.direct_compactions > 0 && `, with ${counted(total.direct_compactions, "compaction")} by the client`,
        ),
    tile("Cache reuse", tag(total.basis), percent(total.cache_reuse), null, cached),
    shadowed
      ? tile(
          "Blind steps if active",
          null,
          percent(total.blind_step_share),
          h("span.muted", `${whole(total.blind_steps)} of ${counted(total.shadowed, "request")}`),
          total.graded_steps
            ? `${whole(total.blind_edits)} of ${counted(total.graded_edits, "edit")} changed lines that had left`
            : "No tool call or code block has followed a planned eviction",
        )
      : tile(
          "Tokens forwarded",
          null,
          short(total.view_tokens),
          h("span.muted", `of ${short(total.history_tokens)}`),
          `${counted(total.paged, "request")} paged, ${counted(total.prefix_breaks, "prefix break")}`,
          total.steps_after_eviction > 0 && `. ${counted(total.rereads_of_evicted, "re-read")} of evicted text`,
        ),
    tile(
      "Requests",
      null,
      whole(total.requests),
      null,
      `Median planning ${millis(total.plan_ms_p50)}, first byte ${millis(total.first_byte_ms_p50)}`,
      trouble,
      extra.length > 0 && `. Also billed: ${extra.join(", ")}`,
      total.output_counted > 0 && `. Output counted by Memex for ${whole(total.output_counted)}`,
    ),
  );
}

function overTime({ step_s: step, points }, { unit, format }, shadowed) {
  const byTime = new Map(points.map((point) => [point.time, point]));
  const [first, last] = [points[0].time, points.at(-1).time];
  const times = Array.from({ length: (last - first) / step + 1 }, (_, at) => first + at * step);
  const values = (name) => times.map((time) => byTime.get(time)?.[name] ?? null);
  const clock = { hour: "2-digit", minute: "2-digit", ...(step < 60 && { second: "2-digit" }) };
  const parts =
    step >= DAY_S / 2
      ? { month: "short", day: "numeric" }
      : last - first > DAY_S
        ? { weekday: "short", ...clock }
        : clock;
  const axis = {
    label: (at) => when(times[at], parts),
    title: (at) =>
      `${when(times[at], { month: "short", day: "numeric", ...clock })}, ${counted(byTime.get(times[at])?.requests ?? 0, "request")}`,
  };
  const [direct, through] = ["direct_cost", "cost"].map((name) => values(`${shadowed ? "projected_" : ""}${name}${unit}`));
  const kinds = through.map((value, at) => (value > direct[at] ? "loss" : "tail"));
  const costs = [
    { name: "Without Memex", kind: "archived", shape: "bar", values: direct },
    { name: shadowed ? "If active" : "Through Memex", kind: "tail", shape: "bar", values: through, kinds },
  ];
  const reuse = [{ name: "Prompt tokens cached", kind: "prefix", shape: "area", values: values("cache_reuse") }];
  const title = unit ? "Whole bill" : "Whole bill, in fresh input tokens";
  return [
    card(
      title,
      [legend(costs), kinds.includes("loss") && key("loss", "Loss")],
      chart({ name: "Whole bill over time", series: costs, format, ...axis }),
    ),
    card(
      "Cache reuse",
      legend(reuse),
      chart({ name: "Cache reuse over time", series: reuse, format: percent, most: 1, ...axis }),
    ),
  ];
}

function newestView(trace) {
  const open = h("a", { href: link(["sessions", trace.session, trace.id]) }, "Open this request");
  const title = trace.served.forwarded ? "The newest paged request" : "What Memex would have served";
  return card(title, open, h("p.quote.line", trace.query), picture(trace.served));
}

const setting = (row) => (row.window_tokens ? short(row.window_tokens) : "by price");

function whatIf({ tenant, windows, verdict }, named) {
  const offered = (row) => row.window_tokens === verdict.offer?.window_tokens;
  const scale = Math.max(1, ...windows.map((row) => row.cost_ratio));
  const rows = windows.map((row) =>
    h(
      ".option",
      { title: `Mean view ${whole(row.mean_view_tokens)} tokens, ${counted(row.evictions, "eviction")}, ${row.basis}` },
      h("b", setting(row)),
      h(
        ".meter",
        h(row.cost_ratio > 1.005 ? "i.loss" : "i.tail", { style: { width: `${(100 * row.cost_ratio) / scale}%` } }),
      ),
      change(row.cost_ratio),
      h(
        ".marks",
        offered(row) && !row.current && tag("offered", "good"),
        row.current && tag("in use", offered(row) ? "good" : "plain"),
        row.blind_step_share > 0 && tag(`${percent(row.blind_step_share)} blind`),
        row.unfit && tag(row.unfit, "bad"),
      ),
    ),
  );
  return card(
    "The whole bill by window",
    named && name(tenant),
    h(".options", rows),
    h("p", verdict.text),
    h("p.note", "The setting in use was really planned. The others are estimates."),
  );
}

function comparison({ tenant, requests, paged, differing, overlap, served, shadow }, mainName) {
  const both = (name, cell) => [name, cell(served), cell(shadow)];
  const rows = [
    both("Selector and window", (side) => `${side.selector}, ${setting(side)}`),
    both("Against direct, modelled", (side) => change(side.cost_ratio)),
    both("Mean view, tokens", (side) => whole(side.mean_view_tokens)),
    both("Requests with recall", (side) => whole(side.recalls)),
    both("Blind steps", (side) =>
      side.graded_steps ? `${whole(side.blind_steps)} of ${whole(requests)}` : "-",
    ),
    both("Prefix breaks", (side) => whole(side.prefix_breaks)),
    both("Pages only here, mean", (side) => side.mean_own_pages),
  ];
  const note = paged
    ? `They differ on ${whole(differing)} of ${counted(paged, "paged request")}, and share ${percent(overlap)} of their pages.`
    : "Neither has paged a request yet.";
  return card(
    "Two policies",
    [name(tenant), counted(requests, "request")],
    table(["", mainName, ">Shadow policy"], rows),
    h("p.note", note),
  );
}

function answers({ win_rates: rates, page_labels: pages }) {
  if (!rates.length && !pages.length) return null;
  const at = (share) => `${100 * share}%`;
  const rows = rates.map((row) => [
    [
      h("div", `${row.a} vs ${row.b} `, row.control && tag("control")),
      h(".muted", [SOURCES[row.source], row.by].filter(Boolean).join(": ")),
    ],
    whole(row.labels),
    h(
      ".interval",
      h("i", { style: { left: at(row.low), width: at(row.high - row.low) } }),
      h("b", { style: { left: at(row.win_rate) } }),
    ),
    [h("b", percent(row.win_rate)), h(".muted", `${percent(row.low)} to ${percent(row.high)}`)],
  ]);
  const counts = pages.map((row) =>
    h("p.note", `Pages (${SOURCES[row.source]}): ${whole(row.useful)} useful, ${whole(row.not_useful)} not.`),
  );
  return card(
    "Labels",
    "Ties count half; 95% intervals",
    rows.length > 0 && table(["Pair", ">Labels", "", ">Win rate"], rows),
    counts,
  );
}

function groups({ rows }, { unit, format }) {
  const cells = [...rows]
    .sort((a, b) => b.cost - a.cost)
    .slice(0, MOST_GROUPS)
    .map((row) => [
      name(row.tenant),
      name(row.model),
      row.mode,
      whole(row.requests),
      percent(row.cache_reuse),
      format(row[`cost${unit}`] ?? 0),
      format(row[`direct_cost${unit}`] ?? 0),
      row.shadowed ? [h("span.muted", "if active "), change(row.projected_cost_ratio)] : change(row.cost_ratio),
      tag(row.basis),
    ]);
  return card(
    "By tenant and model",
    rows.length > MOST_GROUPS && `The ${MOST_GROUPS} costliest of ${whole(rows.length)}`,
    h(".stacks", table(["Tenant", "Model", "Mode", ">Requests", ">Cached", ">Cost", ">Direct", ">Result", "Basis"], cells)),
  );
}
