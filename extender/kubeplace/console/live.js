// Keeps the page up to date. It asks for its own address again, and the server answers when that has changed.
// Without this script every page works, and a reload brings it up to date.

const PAUSE_MS = 500;
const RETRY_MS = 3000;
// The server answers within half of this, even if nothing has changed.
const SILENCE_MS = 60000;

const main = document.getElementById("main");
const notice = document.getElementById("notice");
let tag = document.documentElement.dataset.tag;
let shown = main.innerHTML;
let heard = new Date();
let asking;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const next = (name) => new Promise((resolve) => document.addEventListener(name, resolve, { once: true }));

// A screen reader reads the notice out each time that it is replaced.
function announce(fresh) {
  if (notice.textContent.trim() !== (fresh?.textContent ?? "")) notice.replaceChildren(fresh ?? "");
}

function warn(headline) {
  const line = Object.assign(document.createElement("p"), { className: "notice" });
  const strong = Object.assign(document.createElement("strong"), { textContent: headline });
  line.append(strong, ` This page is as it was at ${heard.toISOString().slice(0, 16).replace("T", " ")} UTC.`);
  announce(line);
  // No page has this tag, so the next answer is a whole one, which takes the warning away.
  tag = '"lost"';
}

// An element is known again by its id, its address or its label, and by how many of its like come before it.
function likeness(element) {
  const name = ["id", "href", "aria-label"].find((one) => element.hasAttribute(one));
  return name && `[${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

function replace(fresh) {
  const selector = main.contains(document.activeElement) && likeness(document.activeElement);
  const place = selector && [...main.querySelectorAll(selector)].indexOf(document.activeElement);
  const scrolled = [...main.querySelectorAll(".scroll")].map((one) => one.scrollLeft);
  // What has been typed stays, with its cursor.
  const search = main.querySelector("form[role=search]");
  if (search) fresh.querySelector("form[role=search]")?.replaceWith(search);
  main.replaceChildren(...fresh.childNodes);
  main.querySelectorAll(".scroll").forEach((one, index) => (one.scrollLeft = scrolled[index] ?? 0));
  if (selector) (main.querySelectorAll(selector)[place] ?? main).focus({ preventScroll: true });
}

async function update() {
  asking = new AbortController();
  const signal = AbortSignal.any([asking.signal, AbortSignal.timeout(SILENCE_MS)]);
  const response = await fetch(location.href, { headers: { "If-None-Match": tag }, cache: "no-store", signal });
  if (response.status !== 304) {
    if (!response.headers.has("ETag")) {
      const headlines = { 401: "You are signed out.", 403: "You may no longer see this.", 503: "Cut off from the cluster." };
      warn(headlines[response.status] ?? "The console gives no answer.");
      return pause(RETRY_MS);
    }
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("main");
    announce(page.querySelector("#notice p"));
    if (fresh.innerHTML !== shown) {
      // Text that is being copied is not pulled away, and neither is a link between press and release.
      while (!getSelection().isCollapsed || main.matches(":active")) await pause(PAUSE_MS);
      shown = fresh.innerHTML;
      replace(fresh);
    }
    document.title = page.title;
    tag = page.documentElement.dataset.tag;
  }
  heard = new Date();
  return pause(PAUSE_MS);
}

// A browser has six connections for a server, so a tab that nobody sees gives its own up.
document.addEventListener("visibilitychange", () => document.hidden && asking?.abort());
while (tag) {
  while (document.hidden) await next("visibilitychange");
  try {
    await update();
  } catch (error) {
    if (error.name !== "AbortError") {
      warn("Cut off from the console.");
      await pause(RETRY_MS);
    }
  }
}
