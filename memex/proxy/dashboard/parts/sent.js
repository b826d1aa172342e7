// A view's text as the model got it, what was recalled for it, and what had left.

import { card, counted, h, percent, tag, whole } from "../dom.js";
import { amended, link } from "../links.js";
import { pageActions } from "./actions.js";
import { marked, offsetOf, opener, pager, patternOf } from "./lists.js";

const MOST_MESSAGES = 400;
const SIZE = 25;
const LABELS = { thinking: "thinking", call: "call", media: "attachment", other: "other fields" };
const STATES = { recall: "recalled", receipt: "shortened" };

export const textOf = (view) => view.messages.flatMap((one) => one.parts.map((part) => part.text)).join("\n");
const inTranscript = (session, page, text = `#${page.position}`) =>
  h("a", { href: link(["sessions", session.id], { page: page.page_id ?? page.id }) }, text);

function message(session, one, wanted) {
  const part = ({ kind, name, text, why }) =>
    h(
      `.part.${kind}`,
      kind === "added" && h(".note", tag(`Memex added: ${name}`, "recall"), " ", why),
      kind in LABELS && h(".note", LABELS[kind], " ", name && h("b", marked(name, wanted))),
      h("pre", marked(text, wanted)),
    );
  const about = [
    one.page_id && inTranscript(session, one),
    h("b", one.role),
    one.why && h("span", one.why),
    one.shortened && tag("shortened", "receipt"),
  ];
  return h(`article.message.${one.ours ? "ours" : one.role}`, h("header", h(".aside", about)), one.parts.map(part));
}

export function messages(session, view, { find, all }) {
  const tools = [view.tools, ...view.memory_tools.map((tool) => `${tool.name}: ${tool.description}`)].filter(Boolean);
  const list = (some) => some.map((one) => message(session, one, find));
  const rounds = (some) => some.length > 0 && [h("h3", "Then, unseen by the client: the memory tools"), list(some)];
  if (find) {
    // The model also saw the tools on offer, the names of those that it called, and what the memory tools answered.
    const pattern = patternOf(find);
    const has = (text) => pattern.test(text);
    const holds = (one) => one.parts.some((part) => has(part.text) || (part.kind === "call" && has(part.name)));
    const [found, hidden, offered] = [view.messages.filter(holds), view.rounds.filter(holds), tools.filter(has)];
    const places = [
      found.length > 0 && `${counted(found.length, "message")} of this view`,
      hidden.length > 0 && `${counted(hidden.length, "message")} of the memory tools`,
      offered.length > 0 && "the tools on offer",
    ].filter(Boolean);
    return [
      places.length
        ? h("p", `“${find}” is in ${places.join(" and ")}.`)
        : h("p.bad", `No message of this view holds “${find}”.`),
      offered.length > 0 && h("pre.boxed", marked(offered.join("\n\n"), find)),
      h(".sent", list(found.slice(-MOST_MESSAGES))),
      rounds(hidden),
    ];
  }
  const earlier = all ? 0 : Math.max(0, view.messages.length - MOST_MESSAGES);
  const reply = view.forwarded ? "The reply" : "The reply, which the model gave to another view";
  return [
    tools.length > 0 && h("details", h("summary.muted", "The tools on offer"), h("pre", tools.join("\n\n"))),
    earlier > 0 &&
      h("a", { href: amended({ all: 1 }), "data-keep": "all" }, `Show the ${whole(earlier)} earlier messages`),
    h(".sent", list(view.messages.slice(earlier))),
    rounds(view.rounds),
    view.reply.length > 0 && [h("h3", reply), list(view.reply)],
  ];
}

export function blind(session, { missing }) {
  const row = (one) =>
    h(".item", h("pre", one.text), h(".aside", inTranscript(session, one, `It was in #${one.position}`)));
  return (
    missing.length > 0 &&
    card("A blind step", "The model's real reply used these, and this view lacks them", h(".items", missing.map(row)))
  );
}

/** The card on the pages that recall sent or considered. `vote(page)` gives the buttons that label one. */
export function recalled(session, view, vote) {
  const sent = textOf(view);
  const why = (page) => {
    const better = view.recalled.find(
      (one) => one.confidence > page.confidence && one.sent && Math.abs(one.position - page.position) <= 2,
    );
    const shared = page.words.length
      ? `It shares with the question: ${page.words.join(", ")}.`
      : "It shares no word with the question.";
    const near =
      page.sent && better && !page.words.length && ` It stands close to #${better.position}, a better match.`;
    return [
      `${page.sent ? "Recalled" : "Considered, not sent"}, ${percent(page.confidence)} likely to help. ${shared}`,
      near,
    ];
  };
  const row = (page) =>
    h(
      ".item",
      opener(session.tenant, page, sent),
      h("p.note", why(page)),
      h(
        ".aside",
        page.other_session ? tag("another session") : inTranscript(session, page),
        page.sent && tag("recalled", "recall"),
        vote(page),
      ),
    );
  const [went, rest] = [true, false].map((wanted) => view.recalled.filter((page) => page.sent === wanted));
  const considered = h("summary.muted", `${counted(rest.length, "page")} considered, and not sent`);
  return (
    view.recalled.length > 0 &&
    card(
      "Recall",
      went.length ? "Open a page to see which of its lines went" : "Nothing was recalled",
      went.length > 0 && h(".items.recalled", went.map(row)),
      rest.length > 0 && h("details.considered", considered, h(".items.recalled", rest.map(row))),
    )
  );
}

/** The card on the pages that had left the view. With `hits`, the ids that a search found, it lists only those. */
export function left(session, view, params, hits) {
  const [offset, sent] = [offsetOf(params), textOf(view)];
  const pages = hits ? hits.flatMap((id) => view.left.filter((page) => page.id === id)) : [...view.left].reverse();
  const row = (page) =>
    h(
      ".item",
      opener(session.tenant, page, sent),
      h(
        ".aside",
        inTranscript(session, page),
        h("span", `${page.role}, ${counted(page.tokens, "token")}`),
        page.state in STATES && tag(STATES[page.state], page.state),
        "lines" in page && `${whole(page.lines_sent)} of ${counted(page.lines, "line")} went whole`,
        !page.deleted && pageActions(session, page),
      ),
    );
  const title = hits ? "What had left, and matches" : "What had left";
  const count = `${hits ? `${whole(pages.length)} of ` : ""}${counted(view.left.length, "page")}`;
  return (
    view.left.length > 0 &&
    card(
      title,
      pager(offset, SIZE, pages.length) || count,
      h(".items.left", pages.slice(offset, offset + SIZE).map(row)),
    )
  );
}
