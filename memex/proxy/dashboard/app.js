// The router: it draws the page for the URL, keeps the filters' menus, and asks for a key when the proxy wants one.

import { hasKey, setKey } from "./api.js";
import { empty, h, problem } from "./dom.js";
import { go, here } from "./links.js";
import { overview, period } from "./pages/overview.js";
import { request } from "./pages/request.js";
import { search } from "./pages/search.js";
import { profile, requests, transcript } from "./pages/session.js";
import { sessions } from "./pages/sessions.js";
import { user, users } from "./pages/users.js";

const main = document.querySelector("main");
const control = (id) => document.getElementById(id);
const FILTERS = ["tenant", "user", "model", "since"];
const PERIODS = ["1h", "24h", "7d", "30d", "0"];
const known = { tenant: new Set(), user: new Set(), model: new Set() };
/** How far each entry of the browser's history was scrolled when it was left. */
const places = new Map();
let [turn, shown, entry] = [0, null, null];

/** Add the tenants, users or models that a page has loaded to the filters' menus. */
function offer(found) {
  for (const [name, values] of Object.entries(found)) values.filter(Boolean).forEach((value) => known[name].add(value));
}

function showFilters(names, filters) {
  for (const name of FILTERS) {
    const value = filters[name];
    const values = [...new Set(name in known ? ["", ...known[name], value].sort() : [...PERIODS, value || "7d"])];
    const label = (one) => (name in known ? one || `All ${name}s` : period(one));
    control(name).replaceChildren(...values.map((one) => new Option(label(one), one)));
    control(name).value = value || (name in known ? "" : "7d");
    control(name).hidden = !names.includes(name) || (values.length < 3 && !value);
  }
  control("lock").hidden = !hasKey();
}

/** The tab that a URL belongs to, the filters that apply there, and what builds its page. */
function route(filters) {
  const { path, params } = here();
  const [[page, id, part], scope] = [path, ["tenant", "user"]];
  if (page === "search") return [page, scope, () => search(filters, { session: id, ...params })];
  if (page === "users")
    return [page, id ? [] : ["tenant"], () => (id ? user(filters, id, params) : users(filters, params, offer))];
  if (page === "requests" && id) return ["sessions", [], () => request(filters, id, params)];
  if (page !== "sessions") return ["overview", FILTERS, () => overview(filters, offer)];
  if (!id) return [page, scope, () => sessions(filters, params, offer)];
  const tab = new Map(Object.entries({ "": transcript, requests, profile })).get(part ?? "");
  return [page, [], () => (tab ? tab(filters, id, params) : request(filters, part, params))];
}

function signIn(error) {
  const input = h("input", {
    type: "password",
    required: "",
    pattern: "[ -~]+",
    autocomplete: "off",
    "aria-label": "Key",
    placeholder: "Key",
    "data-first": "",
  });
  const submit = (event) => {
    event.preventDefault();
    changeKey(input.value.trim());
  };
  const message = error.status === 401 ? "This proxy does not know that key. Check it, and try again." : error.message;
  return empty(
    "This proxy needs a key",
    h("p", "A tenant's key shows that tenant's data, and the admin key shows all. It stays in this tab."),
    h("form.ask", { onsubmit: submit }, input, h("button.primary", "Sign in")),
    (hasKey() || error.status === 403) && problem({ message }),
  );
}

function changeKey(key) {
  Object.values(known).forEach((names) => names.clear());
  setKey(key);
  go(key ? location.href : location.pathname);
}

async function show() {
  const [mine, given] = [++turn, new URLSearchParams(location.search)];
  const filters = Object.fromEntries(FILTERS.map((name) => [name, given.get(name) ?? ""]));
  let [page, names, build] = route(filters);
  let content;
  main.ariaBusy = "true";
  try {
    content = await build();
  } catch (error) {
    const locked = [401, 403].includes(error.status);
    content = locked ? signIn(error) : empty("This page cannot be shown", problem(error));
    names = locked ? [] : names;
  }
  if (mine !== turn) return;
  for (const link of document.querySelectorAll(".top nav a"))
    link.ariaCurrent = link.dataset.page === page ? "page" : null;
  showFilters(names, filters);
  replace(h(".page", content));
}

/**
 * Swap in the new page. It starts at the top, unless the user went back, which restores the old scroll position, or
 * used a control with `data-keep`, which keeps both its focus and the position.
 */
function replace(content) {
  const kept = document.activeElement?.dataset?.keep;
  const [moved, top] = [shown !== location.href, scrollY];
  const left = moved ? places.get(history.state?.entry) : undefined;
  places.set(entry, top);
  entry = history.state?.entry ?? `${Date.now()} ${turn}`;
  history.replaceState({ entry }, "");
  shown = location.href;
  main.replaceChildren(content);
  main.ariaBusy = "false";
  document.title = [main.querySelector("h1")?.textContent.slice(0, 60), "Memex"].filter(Boolean).join(" – ");
  const again = kept && main.querySelector(`[data-keep="${kept}"]`);
  (again || main.querySelector("[data-first]"))?.focus({ preventScroll: true });
  scrollTo(0, left ?? (again || !moved ? top : 0));
  if (moved && !again && left === undefined) main.querySelector(".target")?.scrollIntoView({ block: "center" });
}

for (const name of FILTERS) {
  control(name).addEventListener("change", () => {
    const url = new URL(location);
    url.searchParams.set(name, control(name).value);
    url.hash = url.hash.replace(/offset=\d+&?/, "");
    go(url);
  });
}
history.scrollRestoration = "manual";
control("refresh").addEventListener("click", show);
control("lock").addEventListener("click", () => changeKey(""));
addEventListener("popstate", show);
show();
