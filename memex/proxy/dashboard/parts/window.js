// One view as a picture: the history above, the window below, and ribbons for what went from one to the other.

import { h, key, short, svg, whole } from "../dom.js";

const WIDTH = 1000;
const BAR = 26;
const HEIGHT = 112;
const LEAST = 2.5;
const PARTS = { system: "System and tools", prefix: "Prefix", tail: "Tail", recall: "Recall" };
const PART_OF = { prefix: "prefix", tail: "tail", receipt: "tail", recall: "recall" };
const STATES = { prefix: "prefix", tail: "tail", recall: "recalled", receipt: "receipt", archived: "archived" };

/** Set items side by side, `x` and `width` in proportion to their tokens. */
function spread(items, from, width, total = items.reduce((sum, item) => sum + item.tokens, 0)) {
  return items.map((item) => {
    const placed = { ...item, x: from, width: (width * item.tokens) / (total || 1) };
    from += placed.width;
    return placed;
  });
}

function ribbon(kind, top, bottom) {
  const [y0, y1, middle] = [BAR, HEIGHT - BAR, HEIGHT / 2];
  const [a, b, c, d] = [top.x, top.x + top.width, bottom.x, bottom.x + bottom.width];
  const outline = `M${a},${y0}C${a},${middle} ${c},${middle} ${c},${y1}H${d}C${d},${middle} ${b},${middle} ${b},${y0}Z`;
  return svg("path", { class: `${kind} ribbon`, d: outline });
}

export function picture(lane) {
  if (!lane.pages_known) return h("p.muted", "This view is gone: it held text that has since been forgotten.");
  const sizes = Object.entries(lane.parts).map(([state, tokens]) => ({ state, tokens }));
  const sum = (items) => items.reduce((total, item) => total + item.tokens, 0);
  // With no window set, the view is drawn to the scale of the whole request.
  const room = lane.by_price ? lane.parts.system + sum(lane.runs) : lane.window_tokens;
  const parts = spread(sizes, 0, WIDTH, Math.max(room, lane.tokens));
  // One recalled page of a long history would be thinner than a pixel.
  const runs = spread(lane.runs, 0, WIDTH).map((run) =>
    run.state === "archived" ? run : { ...run, x: Math.min(run.x, WIDTH - LEAST), width: Math.max(run.width, LEAST) },
  );
  const gone = runs.filter((run) => run.state === "archived");
  const inView = runs.filter((run) => run.state !== "archived");
  const ribbons = parts.map((part) => {
    const sources = inView.filter((run) => PART_OF[run.state] === part.state);
    const shares = sources.map((run) => ({
      tokens: run.state === "receipt" ? (run.last - run.first + 1) * 30 : run.tokens,
    }));
    return spread(shares, part.x, part.width).map((share, at) => ribbon(part.state, sources[at], share));
  });
  const block = ({ state, x, width }, y, text) =>
    svg("rect", { class: state, x, y, width, height: BAR }, svg("title", {}, text));
  const receipts = sum(inView.filter((run) => run.state === "receipt"));
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "What the view holds of the history",
    },
    ribbons,
    [...gone, ...inView].map((run) =>
      block(run, 0, `#${run.first} to #${run.last}: ${STATES[run.state]}, ${whole(run.tokens)} tokens`),
    ),
    block({ state: "free", x: 0, width: WIDTH }, HEIGHT - BAR, "Free"),
    parts.map((part) => block(part, HEIGHT - BAR, `${PARTS[part.state]}: ${whole(part.tokens)} tokens`)),
  );
  return h(
    ".window",
    h(
      ".caption",
      h("span", h("b", "History"), ` ${whole(sum(runs))} tokens`),
      h(
        ".keys",
        key("archived", "Only in the archive ", h("b", short(sum(gone)))),
        receipts > 0 && key("receipt", "Behind receipts ", h("b", short(receipts))),
      ),
    ),
    drawing,
    h(
      ".caption",
      h("span", h("b", "View"), ` ${whole(lane.tokens)}${lane.by_price ? "" : ` of ${whole(lane.window_tokens)}`} tokens`),
      h(
        ".keys",
        parts.map((part) => key(part.state, `${PARTS[part.state]} `, h("b", short(part.tokens)))),
      ),
    ),
  );
}
