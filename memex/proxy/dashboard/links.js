// Every state is a URL. The filters are in its query, and the page with its own state in the fragment.

const decoded = (part) => {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
};

export const query = (params) =>
  new URLSearchParams(Object.entries(params).filter(([, value]) => value || value === 0)).toString();

/** The link to a page. `path` is a list of segments. Empty parameters are left out. */
export const link = (path, params = {}) =>
  `#/${path.map(encodeURIComponent).join("/")}${query(params) && `?${query(params)}`}`;

export function here() {
  const [path, params] = location.hash.split(/\?(.*)/s);
  return { path: path.split("/").slice(1).map(decoded), params: Object.fromEntries(new URLSearchParams(params)) };
}

/** The link to this page, with some of its parameters changed. */
export const amended = (changes) => link(here().path, { ...here().params, ...changes });

/** Go to a page. The current page is drawn again. */
export function go(href = location.hash) {
  if (new URL(href, location).href !== location.href) history.pushState(null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}
