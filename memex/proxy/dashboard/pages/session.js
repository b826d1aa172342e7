// One session: its transcript, and the list of its requests.

import { get } from "../api.js";
import { card, counted, empty, h, short, table, tag, when, whole, words } from "../dom.js";
import { amended, go, link } from "../links.js";
import { forgetSession, pageActions, pinned, pinNote } from "../parts/actions.js";
import { chart, legend } from "../parts/charts.js";
import { offsetOf, pager, tabs } from "../parts/lists.js";
import { profiles } from "../parts/profile.js";
import { marks } from "./sessions.js";

const SIZE = 50;
const MOST_REQUESTS = 20000;

/** Load some of a session's pages, its pins and all of its requests. If `id` is a name, the filters say whose it is. */
export async function load({ tenant, user }, id, paging = { limit: 1 }) {
  const scope = { tenant, user: id.startsWith("mx_") ? "" : user };
  const found = await get(["sessions", id, "pages"], { ...scope, ...paging });
  const own = { tenant: found.session.tenant, session: found.session.id };
  const [{ requests }, { pins }] = await Promise.all([
    get(["requests"], { ...own, brief: true, limit: MOST_REQUESTS }),
    get(["pins"], own),
  ]);
  const all = requests.reverse();
  return { ...found, requests: all.filter((one) => !one.is_own), own: all.filter((one) => one.is_own), pins };
}

export function heading({ session, branches, requests }, current) {
  const { id } = session;
  const others = branches.slice(0, 5).map((other, at) => h("a", { href: link(["sessions", other]) }, `${at + 1}`));
  return [
    h(
      ".heading",
      h(
        ".what",
        h("h1.clamped", session.name || id),
        h(
          ".aside",
          marks(session),
          h("span", `${counted(session.messages, "message")}, ${short(session.tokens)} tokens`),
          others.length > 0 && ["Other branches:", others],
        ),
      ),
      h("span.choice", pinNote(session), forgetSession(session, branches)),
    ),
    tabs([
      ["Transcript", link(["sessions", id]), current === "transcript"],
      [`Requests (${whole(requests.length)})`, link(["sessions", id, "requests"]), current === "requests"],
      ...(session.workspace ? [["Profile", link(["sessions", id, "profile"]), current === "profile"]] : []),
      ["Search this session", link(["search"], { session: id })],
    ]),
  ];
}

export async function transcript(filters, id, params) {
  const found = await load(filters, id, { limit: SIZE, offset: offsetOf(params), around: params.page });
  const { session, pages, offset, total } = found;
  const answers = new Map(found.requests.map((one) => [one.after, one.id]));
  const message = (page) =>
    h(
      `article.message.${page.role}`,
      { class: page.id === params.page ? "target" : null },
      h(
        "header",
        h(
          ".aside",
          h("a", { href: amended({ page: page.id, offset: null }) }, `#${page.position}`),
          h("b", page.role),
          when(page.time),
          `, ${counted(page.tokens, "token")}`,
        ),
        !page.deleted && pageActions(session, page),
      ),
      page.deleted ? h("p.muted", "Deleted.") : h("pre", page.text || "(no text)"),
      answers.has(page.last_message) &&
        h(
          "a.note",
          { href: link(["sessions", session.id, answers.get(page.last_message)]) },
          "What the model got at this point",
        ),
    );
  return [
    heading(found, "transcript"),
    pinned(found.pins),
    card(
      counted(total, "page"),
      pager(offset, SIZE, total, ["Earlier", "Later"]),
      pages.map(message),
      offset + SIZE < total && h("a", { href: amended({ offset: offset + SIZE, page: null }) }, "Read on"),
    ),
  ];
}

export async function profile(filters, id) {
  const found = await load(filters, id);
  const { tenant, user, workspace } = found.session;
  return [heading(found, "profile"), await profiles({ tenant, user, workspace })];
}

const NOTABLE = {
  "New epochs": (one) => one.break_reason && one.break_reason !== "first_request",
  Recalls: (one) => one.recalls > 0,
  Blind: (one) => one.blind_steps > 0 || one.read === "evicted",
  Failed: (one) => one.status >= 400 || one.degraded.length > 0,
};

export async function requests(filters, id, params) {
  const found = await load(filters, id);
  const all = found.requests.map((one, at) => ({
    ...one,
    number: at + 1,
    href: link(["sessions", found.session.id, one.id]),
  }));
  if (!all.length)
    return [
      heading(found, "requests"),
      empty("No traces of this session", h("p", "They have passed their retention, or it was imported.")),
    ];
  const [offset, listed] = [
    offsetOf(params),
    all.filter(Object.hasOwn(NOTABLE, params.only) ? NOTABLE[params.only] : () => true).reverse(),
  ];
  const ahead = (one) => found.own.filter((own) => own.time < one.time && own.time > (all[one.number - 2]?.time ?? 0));
  const row = (one) => [
    h("a", { href: one.href }, `Request ${whole(one.number)}`),
    when(one.time),
    whole(one.history_tokens),
    whole(one.tokens ?? one.history_tokens),
    [
      one.mode === "shadow" && tag("shadow mode"),
      NOTABLE["New epochs"](one) && tag(words(one.break_reason), "prefix"),
      ahead(one).map((own) => h("a", { href: link(["sessions", found.session.id, own.id]) }, tag(`after a ${own.action.replace("_", "-")}`))),
      one.recalls > 0 && tag(`recalled ${one.recalls}`, "recall"),
      one.blind_steps > 0 && tag("blind step", "bad"),
      one.read === "evicted" && tag("read evicted text again", "bad"),
      one.status >= 400 && tag(`status ${one.status}`, "bad"),
      one.degraded.length > 0 && tag("degraded", "bad"),
    ],
  ];
  const choices = Object.entries({ All: () => true, ...NOTABLE }).map(([name, holds]) => [
    `${name} (${whole(all.filter(holds).length)})`,
    amended({ only: name, offset: null }),
    name === (params.only ?? "All"),
  ]);
  return [
    heading(found, "requests"),
    growth(all),
    card(
      "Requests",
      pager(offset, SIZE, listed.length),
      tabs(choices),
      table(["", "Time", ">History", ">View", ""], listed.slice(offset, offset + SIZE).map(row)),
    ),
  ];
}

function growth(all) {
  const values = (field) => all.map((one) => one[field] ?? null);
  const series = [
    { name: "History", kind: "system", shape: "area", values: values("history_tokens") },
    { name: "Window", kind: "system", shape: "dashes", values: all.map((one) => (one.by_price ? null : (one.window_tokens ?? null))) },
    { name: "Shadow view", kind: "prefix", shape: "line", values: values("shadow_tokens") },
    { name: "View", kind: "tail", shape: "area", values: values("tokens") },
  ].filter((one) => one.values.some((value) => value !== null));
  const drawn = chart({
    name: "Tokens of each request",
    series,
    format: short,
    label: (at) => `${at + 1}`,
    title: (at) => `Request ${at + 1}, ${when(all[at].time)}`,
    pick: (at) => go(all[at].href),
  });
  return card("Tokens of each request", legend(series.filter((one) => one.shape !== "dashes")), drawn);
}
