// A view's text as the model got it, what was recalled for it, and what had left.

import { card, counted, h, percent, tag, whole } from "../dom.js";
import { amended, link } from "../links.js";
import { pageActions } from "./actions.js";
import { marked, offsetOf, opener, pager } from "./lists.js";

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
      kind in LABELS && h(".note", LABELS[kind], " ", name && h("b.name", name)),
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
  const holds = (one) => one.parts.some((part) => part.text.toLowerCase().includes(find.toLowerCase()));
  const found = find ? view.messages.filter(holds) : view.messages;
  const hidden = all ? 0 : Math.max(0, found.length - MOST_MESSAGES);
  const tools = [view.tools, ...view.memory_tools.map((tool) => `${tool.name}: ${tool.description}`)].filter(Boolean);
  const after = (title, list) => !find && list.length > 0 && [h("h3", title), list.map((one) => message(session, one))];
  return [
    find &&
      h(
        found.length ? "p" : "p.bad",
        `${found.length ? counted(found.length, "message") : "No message"} of this view ${found.length > 1 ? "hold" : "holds"} “${find}”.`,
      ),
    !find && tools.length > 0 && h("details", h("summary.muted", "The tools on offer"), h("pre", tools.join("\n\n"))),
    hidden > 0 &&
      h("a", { href: amended({ all: 1 }), "data-keep": "all" }, `Show the ${whole(hidden)} earlier messages`),
    h(
      ".sent",
      found.slice(hidden).map((one) => message(session, one, find)),
    ),
    after("Then, unseen by the client: the memory tools", view.rounds),
    after(view.forwarded ? "The reply" : "The reply, which the model gave to another view", view.reply),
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

/** `vote(page)` gives the buttons for a page's label. */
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
  return (
    view.recalled.length > 0 &&
    card("Recall", "Open a page to see which of its lines went", h(".items.recalled", view.recalled.map(row)))
  );
}

/** `hits` are the ids of the pages that a search for `params.find` gave, best first. */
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
