// Pinning, correcting and forgetting. Each opens a dialog, so nothing is deleted by one click.

import { call } from "../api.js";
import { card, counted, h, line, problem, tag } from "../dom.js";
import { go, link } from "../links.js";

/** Open a dialog with a form. On submit, `act` gets its fields and may return a link to go to, or the page reloads. */
function ask(title, button, body, act) {
  const submit = async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form));
    form.querySelector(".problem")?.remove();
    form.inert = true;
    try {
      const next = await act(fields);
      dialog.close();
      go(typeof next === "string" ? next : undefined);
    } catch (error) {
      form.append(problem(error));
    }
    form.inert = false;
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", { onsubmit: submit }, h("h2", title), body, h(".buttons", cancel, button));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

const action = (text, onclick, kind = "") => h(`button${kind}`, { onclick }, text);
const note = (name) => h("textarea", { name: "text", required: "", rows: 3, "aria-label": name, placeholder: name });
const box = (name, text, checked) =>
  h("label", h("input", { type: "checkbox", name, checked: checked ? "" : null }), text);
const quoted = (page) => h("p.quote", page.hint ?? page.text.slice(0, 200));
const FOR_GOOD = "This cannot be undone.";

/** Returns a menu of the scopes that a pin can have here, and a function that makes a pin in the chosen one. */
function scopes({ tenant, id, user, workspace }) {
  const options = [
    id && ["This session", { session: id }],
    workspace && [`The workspace ${workspace}`, { workspace, user }],
    user && [`All sessions of ${user}`, { user }],
  ].filter(Boolean);
  const menu = h(
    "select",
    { name: "scope" },
    options.map(([text], at) => new Option(text, at)),
  );
  const pin = (scope, what) => call("POST", ["pins"], { tenant }, { ...what, ...options[scope][1] });
  return [h("label", "Keep it in view for", menu), pin];
}

export const pinNote = (place) =>
  action("Pin a note", () => {
    const [menu, pin] = scopes(place);
    ask("Pin a note", h("button.primary", "Pin"), [note("What the model must keep in mind"), menu], ({ text, scope }) =>
      pin(scope, { text }),
    );
  });

/** The buttons Pin, Correct and Delete for a page. With `text`, they act only on that line of the page. */
export function pageActions(session, page, text) {
  const [what, scope] = [text ? "line" : "page", { tenant: session.tenant }];
  const remove = () =>
    text ? call("POST", ["pages", page.id, "delete-line"], scope, { text }) : call("DELETE", ["pages", page.id], scope);
  const open = (title, button, body, act) => () => {
    const [menu, pin] = scopes(session);
    const shown = text ? h("p.quote", text) : quoted(page);
    ask(title, button(), [shown, body(menu)], (fields) => act(fields, (thing) => pin(fields.scope, thing)));
  };
  const pinIt = open(
    `Pin this ${what}`,
    () => h("button.primary", "Pin"),
    (menu) => menu,
    (_, pin) => pin({ page_id: page.id, text }),
  );
  const correct = open(
    `Correct this ${what}`,
    () => h("button.primary", "Pin the correction"),
    (menu) => [note("What is right"), menu, box("remove", `Also delete the ${what}, for good`, Boolean(text))],
    async (fields, pin) => {
      await pin({ text: fields.text });
      if (fields.remove) await remove();
    },
  );
  const rest = text ? " The rest of its message stays." : "";
  const erase = open(
    `Delete this ${what}?`,
    () => h("button.danger", "Delete"),
    () => h("p", `Its text leaves the archive and all views, even if the client sends it again.${rest} ${FOR_GOOD}`),
    remove,
  );
  return h("span.choice", action("Pin", pinIt), action("Correct", correct), action("Delete", erase));
}

/** Open a dialog that says what a deletion could not remove. */
function tell(title, text) {
  const close = h("form", { method: "dialog" }, h("h2", title), h("p", text), h(".buttons", h("button.primary", "OK")));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, close);
  document.body.append(dialog);
  dialog.showModal();
}

export const forgetSession = (session, branches) =>
  action(
    "Forget",
    () =>
      ask(
        "Forget this session?",
        h("button.danger", "Forget"),
        [
          h(
            "p",
            `Its ${counted(session.messages, "message")}, its traces and all recalled copies are deleted, ` +
              `except for messages that another session has too. ${FOR_GOOD}`,
          ),
          branches.length > 0 &&
            box("branches", `Also its other branches (${branches.length}), which share its text`, true),
        ],
        async (fields) => {
          const params = { tenant: session.tenant, branches: Boolean(fields.branches) };
          const { remaining, shared_messages } = await call("DELETE", ["sessions", session.id], params);
          if (shared_messages)
            tell(
              "Some of its text stays",
              `The session is gone, but for ${counted(shared_messages, "message")} that other sessions have too. ` +
                "Search for the text, and delete its page or forget those sessions.",
            );
          return link(["sessions", ...remaining.slice(0, 1)]);
        },
      ),
    ".bad",
  );

export const eraseUser = ({ tenant, user, sessions }) =>
  action(
    "Erase this user",
    () =>
      ask(
        "Erase this user?",
        h("button.danger", "Erase"),
        [
          h("p.quote", user),
          h("p", `Their ${counted(sessions, "session")}, pins, labels and traces are deleted. ${FOR_GOOD}`),
        ],
        async () => {
          const { namesakes } = await call("DELETE", ["users"], { tenant, user });
          if (namesakes.length) tell("Others go by that name", `These people remain: ${namesakes.join(", ")}.`);
          return location.pathname + link(["users"]);
        },
      ),
    ".bad",
  );

export function pinned(pins) {
  const row = (pin) => {
    const scope = pin.session ? "session" : pin.workspace ? `workspace ${pin.workspace}` : "user";
    const unpin = () =>
      ask("Unpin this?", h("button.danger", "Unpin"), quoted(pin), () =>
        call("DELETE", ["pins", pin.id], { tenant: pin.tenant }),
      );
    return h(
      ".item",
      h("pre", pin.text),
      h(".aside", tag(line(scope), "prefix"), pin.page_id && tag("page"), h("span.choice", action("Unpin", unpin))),
    );
  };
  return pins.length > 0 && card("Pinned", "In every view", h(".items", pins.map(row)));
}
