// What an end user has said that is meant to last. Each statement leads to its page, where it can be put right.

import { get } from "../api.js";
import { card, h, line, percent, problem, tag, when } from "../dom.js";
import { link } from "../links.js";
import { pageActions } from "./actions.js";

/** A profile card for each workspace. If search is broken, the card says so and the rest of the page still works. */
export async function profiles(scope) {
  try {
    return (await get(["profile"], scope)).profiles.map(profile);
  } catch (error) {
    return card("Profile", null, problem(error));
  }
}

function profile({ tenant, user, workspace, statements }) {
  const row = (one) =>
    h(
      ".item",
      h(".what", one.text),
      h(
        ".aside",
        h("a", { href: link(["sessions", one.session], { page: one.page_id }) }, when(one.time)),
        `strength ${percent(one.strength)}`,
        pageActions({ tenant, user, workspace }, { id: one.page_id }, one.text),
      ),
    );
  const note = "The strongest of these open each session of this workspace.";
  const body = statements.length
    ? [h(".items", statements.map(row)), h("p.note", note)]
    : h("p.muted", "Nothing lasting has been said yet.");
  return card("Profile", tag(line(workspace), "prefix"), body);
}
