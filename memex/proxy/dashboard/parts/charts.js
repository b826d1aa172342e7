// One chart for everything over time: bars, lines and areas on a shared axis, with a tooltip.

import { h, key, svg } from "../dom.js";

const MARGIN = { top: 8, right: 6, bottom: 24, left: 48 };

function tickStep(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  return unit * [1, 2, 2.5, 5, 10].find((factor) => unit * factor * 4 >= most);
}

/** The runs of a series between its gaps, each as points. */
function runs(values, x, y) {
  const found = [[]];
  values.forEach((value, at) => (value === null ? found.push([]) : found.at(-1).push([x(at), y(value)])));
  return found.filter((run) => run.length);
}

function marks({ shape, kind, values, kinds }, x, y, slot) {
  if (shape === "bar") {
    const width = Math.min(26, slot * 0.72);
    return values.map((value, at) => {
      const box = { x: x(at) - width / 2, y: y(value), width, height: y(0) - y(value), rx: Math.min(2, width / 2) };
      return value ? svg("rect", { ...box, class: kinds?.[at] ?? kind }) : null;
    });
  }
  return runs(values, x, y).map((run) => {
    const [first, last] = [run[0], run.at(-1)];
    if (run.length === 1) return svg("circle", { class: kind, cx: first[0], cy: first[1], r: 3 });
    const area = `M${first[0]},${y(0)}L${run.join("L")}L${last[0]},${y(0)}Z`;
    return [
      shape === "area" && svg("path", { class: `${kind} area`, d: area }),
      svg("path", { class: `${kind} ${shape === "dashes" ? "line dashes" : "line"}`, d: `M${run.join("L")}` }),
    ];
  });
}

/**
 * Draw a chart. Each of `series` is `{name, kind, shape, values}`, with null for a missing value. For an index,
 * `label(at)` gives the text on the axis and `title(at)` the tooltip's heading. A click calls `pick(at)`.
 */
export function chart({ name, series, format, label, title = label, most, pick }) {
  const count = series[0].values.length;
  const highest = most ?? (Math.max(...series.flatMap((one) => one.values)) || 1);
  const step = tickStep(highest);
  const steps = Math.ceil(highest / step);
  const tip = h(".tip", { hidden: "" });
  const box = h(pick ? ".chart.picks" : ".chart", { role: "img", "aria-label": name });

  function draw(width, height) {
    const slot = (width - MARGIN.left - MARGIN.right) / count;
    const x = (at) => MARGIN.left + slot * (at + 0.5);
    const y = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value / (step * steps));
    const grid = Array.from({ length: steps + 1 }, (_, n) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(n * step), y2: y(n * step) }),
      svg("text", { x: MARGIN.left - 8, y: y(n * step) + 4, "text-anchor": "end" }, format(n * step)),
    ]);
    const every = Math.ceil(96 / slot);
    const labels = series[0].values.map((_, at) =>
      at % every || (at && x(at) > width - 36)
        ? null
        : svg("text", { x: x(at), y: height - 5, "text-anchor": "middle" }, label(at)),
    );
    const rule = (at, kind) => svg("line", { class: kind, x1: x(at), x2: x(at), y1: MARGIN.top, y2: y(0) });
    const cursor = svg("g", {});
    const under = (event) => {
      const left = event.clientX - box.getBoundingClientRect().left - MARGIN.left;
      return Math.max(0, Math.min(count - 1, Math.floor(left / slot)));
    };
    const show = (event) => {
      const at = under(event);
      const lines = series.map((one) =>
        h("div", key(one.kind, one.name), h("b", one.values[at] === null ? "–" : format(one.values[at]))),
      );
      cursor.replaceChildren(rule(at, "cursor"));
      tip.replaceChildren(h("strong", title(at)), ...lines);
      tip.hidden = false;
      tip.style.left = `${x(at) > width / 2 ? x(at) - tip.offsetWidth - 12 : x(at) + 12}px`;
    };
    const hide = () => {
      tip.hidden = true;
      cursor.replaceChildren();
    };
    const events = { onpointermove: show, onpointerleave: hide, onclick: (event) => pick?.(under(event)) };
    const drawn = series.map((one) => marks(one, x, y, slot));
    box.replaceChildren(svg("svg", { width, height, ...events }, grid, labels, drawn, cursor), tip);
  }

  new ResizeObserver(
    ([{ contentRect }]) => contentRect.width > 100 && draw(contentRect.width, contentRect.height),
  ).observe(box);
  return box;
}

export const legend = (series) => series.map((one) => key(one.kind, one.name));
