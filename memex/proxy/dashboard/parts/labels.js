// Buttons that give a label, and withdraw it when they are pressed again.

import { call } from "../api.js";
import { h, problem } from "../dom.js";

const BY = "dashboard";

/** A button for each of `choices`, which are `[text, fields]`. `given` is the label that is already there, if any. */
export function choice(tenant, about, choices, given) {
  const holds = (fields) => Boolean(given) && Object.entries(fields).every(([name, value]) => given[name] === value);
  const box = h("span.choice", { role: "group" });
  const buttons = choices.map(([text, fields]) => h("button", { onclick: () => press(fields) }, text));
  const mark = () => buttons.forEach((button, at) => button.setAttribute("aria-pressed", holds(choices[at][1])));

  async function press(fields) {
    box.inert = true;
    box.querySelector(".problem")?.remove();
    try {
      if (holds(fields)) {
        await call("DELETE", ["feedback", given.id], { tenant });
        given = undefined;
      } else {
        [given] = (await call("POST", ["feedback"], { tenant }, { ...about, ...fields, by: BY })).labels;
      }
    } catch (error) {
      box.append(problem(error));
    }
    box.inert = false;
    mark();
  }

  box.append(...buttons);
  mark();
  return box;
}

export const ours = (labels) => labels.filter((label) => label.source === "person" && label.by === BY);

export const usefulness = (tenant, about, given) =>
  choice(
    tenant,
    about,
    [
      ["Useful", { useful: true }],
      ["Not useful", { useful: false }],
    ],
    given,
  );
