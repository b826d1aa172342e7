// From shadow mode to production: which mode is on, what to set next, and how the two groups of a trial compare.

import { card, counted, dollars, h, name, percent, short, table, tag, whole } from "../dom.js";

const FIRST_SHARE = 0.1;
const MOST_TAGS = 12;
const modeOf = ({ mode, active_share: share }) =>
  mode === "shadow" && share ? `shadow, ${percent(share)} active` : mode;

export function banner({ policies, what_ifs: whatIfs }) {
  const label = (one) => name(`${policies.length > 1 ? `${one.tenant}: ` : "mode: "}${modeOf(one)}`);
  const verdictOf = ({ tenant }) => whatIfs.find((one) => one.tenant === tenant)?.verdict;
  const waiting = policies.filter((one) => one.mode === "shadow" && (policies.length === 1 || verdictOf(one)));
  const others = policies.filter((one) => !waiting.includes(one));
  const tags = others.slice(0, MOST_TAGS).map((one) => tag(label(one), one.mode === "active" ? "good" : "recall"));
  return [
    others.length > 0 && h(".aside", tags, others.length > MOST_TAGS && `and ${others.length - MOST_TAGS} more`),
    waiting.map((one) => shadowCard(one, verdictOf(one), tag(label(one), "recall"))),
  ];
}

/** One tenant's verdict, and the settings that it is about. Where Memex would not help, it offers none. */
function shadowCard(policy, verdict, mark) {
  const which = policy.active_share ? "Outside the active share, requests" : "Requests";
  return card(
    "Shadow mode is on",
    mark,
    h(
      ".row",
      h(
        ".page",
        h("p", `${which} go upstream untouched. Memex plans their views and serves none.`),
        verdict && h("p.judged", h(verdict.helps === false ? "b.bad" : "b", verdict.text)),
      ),
      verdict?.offer && nextStep(policy, verdict.offer),
    ),
  );
}

function nextStep({ tenant, active_share: share }, { window_tokens: size, current }) {
  const next = share ? ["mode: active"] : ["mode: shadow", `active_share: ${FIRST_SHARE}`];
  const path = tenant === "default" ? ["defaults:"] : ["tenants:", `${JSON.stringify(tenant)}:`, "policy:"];
  const lines = [...path, ...next, ...(size || !current ? [`window_tokens: ${size}`] : [])];
  const advice = share
    ? "When the two groups below have convinced you, serve every session:"
    : `To serve ${percent(FIRST_SHARE)} of sessions and compare them with the rest on what they are really billed:`;
  return h(
    ".page",
    h("p", advice),
    h("pre.boxed", lines.map((text, at) => "  ".repeat(Math.min(at, path.length)) + text).join("\n")),
  );
}

export function trial(found) {
  const row = (title, measure, format) => {
    const shown = (value) => (value === null ? "–" : format(value));
    const signed = (value) => `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`;
    const known = measure.low !== null;
    const kind = measure.high < 0 ? "span.good" : measure.low > 0 ? "span.bad" : "span";
    const interval = known
      ? [h(kind, signed(measure.difference)), h(".muted", h("span", signed(measure.low)), " to ", h("span", signed(measure.high)))]
      : "–";
    return [title, shown(measure.active), shown(measure.shadow), interval];
  };
  const rows = [
    ["Sessions", whole(found.sessions.active), whole(found.sessions.shadow), ""],
    row("Whole bill", found.cost, found.cost_unit === "usd" ? dollars : short),
    row("Steps", found.steps, short),
    row("Re-reads", found.rereads, short),
  ];
  const note =
    found.cost.low === null
      ? `An interval needs ${found.least_sessions} sessions in each group.`
      : "Means for each session, with 95% intervals. One that spans zero shows no difference yet.";
  return card(
    "Active against shadow sessions",
    name(found.tenant),
    h(".wraps", table(["", ">Active", ">Shadow", ">Difference"], rows)),
    h(
      "p.note",
      note,
      found.switched > 0 && ` ${counted(found.switched, "session")} changed mode, and count where they began.`,
      found.output_counted > 0 && ` Memex counted the output of ${counted(found.output_counted, "request")} itself.`,
    ),
  );
}
