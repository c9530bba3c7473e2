import { language } from "./language.js";
import { readStorage, writeStorage } from "./storage.js";

// It tells this browser from others at the same address, so that each gets its share of the server.
const visitor = readStorage("localStorage", "visitor") ?? Math.random().toString(36).slice(2);
writeStorage("localStorage", "visitor", visitor);

/** The address of one of the app's own routes, wherever the app is mounted. An import map may redirect it. */
export function route(path) {
  return new URL(import.meta.resolve(`../../${path}`));
}

/** The server answers in the visitor's language. */
function ask(path, query, options) {
  const address = route(path);
  for (const pair of Object.entries({ language, ...query })) address.searchParams.set(...pair);
  return fetch(address, { headers: { "X-Visitor": visitor }, ...options });
}

export function post(path, body, signal) {
  return ask(path, {}, { method: "POST", body, signal });
}

/** The browser may keep the answer, and a proxy may log the query. */
export function get(path, query, signal) {
  return ask(path, query, { signal });
}

let plotlyLoaded;

export function plotly() {
  plotlyLoaded ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    Object.assign(script, { src: route("plotly"), onload: () => resolve(globalThis.Plotly), onerror: reject });
    document.head.append(script);
  });
  return plotlyLoaded;
}
