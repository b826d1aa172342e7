// End users: the list of them, and all that is kept of one.

import { get } from "../api.js";
import { card, counted, empty, h, line, tag, when } from "../dom.js";
import { link } from "../links.js";
import { eraseUser, pinned, pinNote } from "../parts/actions.js";
import { finder, offsetOf, pager } from "../parts/lists.js";
import { profiles } from "../parts/profile.js";
import { sessionRow } from "./sessions.js";

const SIZE = 50;

export async function users({ tenant }, params, offer) {
  const all = (await get(["users"], { tenant })).users.filter((one) => one.user);
  offer({ tenant: all.map((one) => one.tenant) });
  if (!all.length)
    return empty(
      "No end users yet",
      h(
        "p",
        "A request names its end user in ",
        h("code", "user"),
        ", or in the header ",
        h("code", "x-memex-user"),
        ".",
      ),
    );
  const [offset, found] = [
    offsetOf(params),
    all.filter((one) => one.user.toLowerCase().includes((params.q ?? "").toLowerCase())),
  ];
  const row = (one) =>
    h(
      ".item",
      h(
        ".what",
        h("a.title", { href: link(["users", one.user], { tenant: one.tenant }) }, one.user),
        h(
          ".aside",
          tag(line(one.tenant)),
          one.workspaces.slice(0, 8).map((name) => tag(line(name), "prefix")),
        ),
      ),
      h(
        ".facts",
        h("span", when(one.updated)),
        h("span", counted(one.sessions, "session")),
        one.pins > 0 && h("span", counted(one.pins, "pin")),
      ),
    );
  return [
    finder("q", params.q, "Part of a name", "Find"),
    card(
      counted(found.length, "end user"),
      pager(offset, SIZE, found.length),
      h(".items", found.slice(offset, offset + SIZE).map(row)),
    ),
  ];
}

export async function user(filters, name, params) {
  const [scope, offset] = [{ tenant: params.tenant ?? filters.tenant, user: name }, offsetOf(params)];
  const [{ sessions, total }, { pins }, said] = await Promise.all([
    get(["sessions"], { ...scope, offset, limit: SIZE, preview: true }),
    get(["pins"], scope),
    profiles(scope),
  ]);
  if (!total && !pins.length) return empty("Nothing is kept of this user", h("p.quote", name));
  return [
    h(".heading", h("h1.clamped", name), h("span.choice", pinNote(scope), eraseUser({ ...scope, sessions: total }))),
    pinned(pins),
    said,
    card(counted(total, "session"), pager(offset, SIZE, total), h(".items", sessions.map(sessionRow))),
  ];
}
