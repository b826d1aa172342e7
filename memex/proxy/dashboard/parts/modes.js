// From shadow mode to production: which mode is on, what to set next, and how the two groups of a trial compare.

import { card, counted, dollars, h, line, percent, short, table, tag, whole } from "../dom.js";

const FIRST_SHARE = 0.1;
const modeOf = ({ mode, active_share: share }) =>
  mode === "shadow" && share ? `shadow, ${percent(share)} active` : mode;

export function banner({ policies, modes, what_if: whatIf }) {
  const waiting = policies.filter((one) => one.mode === "shadow");
  const tags = policies
    .slice(0, 12)
    .map((one) =>
      tag(
        line(`${policies.length > 1 ? `${one.tenant}: ` : "mode: "}${modeOf(one)}`),
        one.mode === "active" ? "good" : "recall",
      ),
    );
  if (!waiting.length) return h(".aside", tags);
  const [policy, shadow] = [waiting[0], modes.shadow];
  const next = policy.active_share ? ["mode: active"] : ["mode: shadow", `active_share: ${FIRST_SHARE}`];
  const path = policy.tenant === "default" ? ["defaults:"] : ["tenants:", `${policy.tenant}:`, "policy:"];
  const lines = [...path, ...next, `window_tokens: ${whatIf.recommended ?? policy.window_tokens}`];
  const resized = whatIf.recommended && whatIf.recommended !== policy.window_tokens;
  const missed = shadow?.graded_steps
    ? `The model would have missed something in ${whole(shadow.blind_steps)} of ${counted(shadow.graded_steps, "step")} (${percent(shadow.blind_step_share)}): it used a name or a line that had left the planned view.`
    : "No step has been graded yet. That takes an agent whose history has outgrown the window.";
  const advice = policy.active_share
    ? "When the two groups below have convinced you, serve every session:"
    : `To serve ${percent(FIRST_SHARE)} of sessions and compare them with the rest on what they are really billed:`;
  return card(
    "Shadow mode is on",
    tags,
    h(
      ".row",
      h(
        ".page",
        h(
          "p",
          `${policy.active_share ? "Outside the active share, requests" : "Requests"} go upstream untouched. Memex plans their views and serves none, so their saving is a projection.`,
        ),
        h("p", missed),
      ),
      h(
        ".page",
        h("p", advice),
        h("pre.boxed", lines.map((text, at) => "  ".repeat(Math.min(at, path.length)) + text).join("\n")),
        resized &&
          h(
            "p.note",
            `The figures here are for the present window of ${whole(policy.window_tokens)} tokens. Why ${whole(whatIf.recommended)}: ${whatIf.reason}`,
          ),
      ),
    ),
  );
}

export function trial(found) {
  const row = (name, measure, format) => {
    const shown = (value) => (value === null ? "–" : format(value));
    const signed = (value) => `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`;
    const known = measure.low !== null;
    const kind = measure.high < 0 ? "span.good" : measure.low > 0 ? "span.bad" : "span";
    const interval = known
      ? [h(kind, signed(measure.difference)), h(".muted", `${signed(measure.low)} to ${signed(measure.high)}`)]
      : "–";
    return [name, shown(measure.active), shown(measure.shadow), interval];
  };
  const rows = [
    ["Sessions", whole(found.sessions.active), whole(found.sessions.shadow), ""],
    row("Billed, with output", found.cost, found.cost_unit === "usd" ? dollars : short),
    row("Steps", found.steps, short),
    row("Re-reads", found.rereads, short),
  ];
  const note =
    found.cost.low === null
      ? `An interval needs ${found.least_sessions} sessions in each group.`
      : "Means for each session, with 95% intervals. One that spans zero shows no difference yet.";
  return card(
    "Active against shadow sessions",
    line(found.tenant),
    table(["", ">Active", ">Shadow", ">Difference"], rows),
    h("p.note", note),
  );
}
