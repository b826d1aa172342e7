// Which page is shown, under which filters, and asking for a key when the proxy wants one.

import { hasKey, setKey } from "./api.js";
import { empty, h, problem } from "./dom.js";
import { overview } from "./overview.js";
import { search } from "./search.js";
import { session, sessions } from "./sessions.js";

const main = document.querySelector("main");
const control = (id) => document.getElementById(id);
const FILTERS = { tenant: "", model: "", since: "7d" };
const known = { tenant: new Set(), model: new Set() };
let turn = 0;

function filters() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(Object.entries(FILTERS).map(([name, usual]) => [name, given.get(name) ?? usual]));
}

/** A page tells which tenants and models it has met, and the menus offer those from then on. */
function offer(found) {
  for (const [name, values] of Object.entries(found)) values.filter(Boolean).forEach((value) => known[name].add(value));
}

function showFilters(names) {
  for (const [name, value] of Object.entries(filters())) {
    const options = name in known && [...new Set([...known[name], value])].filter(Boolean).sort();
    if (options)
      control(name).replaceChildren(new Option(`All ${name}s`, ""), ...options.map((one) => new Option(one, one)));
    control(name).value = value;
    control(name).hidden = !names.includes(name) || (options.length < 2 && !value);
  }
  control("lock").hidden = !hasKey();
}

function route() {
  const [page, id, requestId] = location.hash
    .split("/")
    .slice(1)
    .map((part) => part || undefined);
  if (page === "search") return [page, id ? [] : ["tenant"], () => search(filters(), id)];
  if (page === "sessions" && id) return [page, [], () => session(id, requestId)];
  if (page === "sessions") return [page, ["tenant"], () => sessions(filters(), offer)];
  return ["overview", Object.keys(FILTERS), () => overview(filters(), offer)];
}

function signIn(error) {
  const input = h("input", {
    type: "password",
    required: "",
    pattern: "[ -~]+",
    autocomplete: "off",
    "aria-label": "Key",
    placeholder: "Key",
  });
  const submit = (event) => {
    event.preventDefault();
    changeKey(input.value.trim());
  };
  return empty(
    "This proxy needs a key",
    h("p", "A tenant's key shows that tenant's data, and the admin key shows all. It stays in this tab."),
    h("form.ask", { onsubmit: submit }, input, h("button.primary", "Sign in")),
    (hasKey() || error.status === 403) && problem(error),
  );
}

function changeKey(key) {
  if (hasKey()) history.replaceState(null, "", location.pathname);
  Object.values(known).forEach((names) => names.clear());
  setKey(key);
  show();
}

async function show() {
  const mine = ++turn;
  let [page, names, build] = route();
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
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.page === page ? "page" : null;
  showFilters(names);
  main.replaceChildren(h(".page", content));
  main.ariaBusy = "false";
}

for (const name of Object.keys(FILTERS)) {
  control(name).addEventListener("change", () => {
    const url = new URL(location);
    url.searchParams.set(name, control(name).value);
    history.replaceState(null, "", url);
    show();
  });
}
control("refresh").addEventListener("click", show);
control("lock").addEventListener("click", () => changeKey(""));
addEventListener("hashchange", show);
show();
