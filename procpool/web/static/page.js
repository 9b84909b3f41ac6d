// Keeps the page fresh by fetching it again and changing only what differs, so that open
// tracebacks, focus, selections and scroll positions stay.

const INTERVAL = 2000;
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
const notice = document.querySelector("#notice");
const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
let refreshes = 0;
let refreshTimer, noticeTimer;

const keyOf = (node) => node.dataset?.key ?? node.nodeName;
const isBeingRead = (node) => node.matches?.("li:has(details[open])");

function update(node, fresh, steady) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  // Rows must not move under a pointer that is about to press one of their buttons.
  if (steady && node.matches(".jobs:has(button:hover)")) return;
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }

  const unused = [...node.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = unused.findIndex((old) => keyOf(old) === keyOf(child));
    if (index < 0) return child;
    const [old] = unused.splice(index, 1);
    update(old, child, steady);
    return old;
  });
  // A traceback that has left the list stays until its reader closes it.
  for (const old of unused) isBeingRead(old) ? children.push(old) : old.remove();
  // Moving an element resets it, so the text between elements is what gives way.
  let next = node.firstChild;
  for (const child of children) {
    while (child.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
    }
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

async function request(url, method) {
  const response = await fetch(url, { method, headers }).catch(() => {
    throw new Error("The dashboard's program has ended, or cannot be reached.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

async function refresh(steady = matchMedia("(hover: hover)").matches) {
  clearTimeout(refreshTimer);
  if (document.hidden) return;
  const turn = ++refreshes;
  const started = performance.now();
  let html, problem = "";
  try {
    html = await request(location.href, "GET");
  } catch (error) {
    problem = `Not up to date. ${error.message}`;
  }
  if (turn !== refreshes) return;
  if (trouble.textContent !== problem) trouble.textContent = problem;
  if (html) {
    update(main, new DOMParser().parseFromString(html, "text/html").querySelector("main"), steady);
  }
  // A page that is slow to make is asked for less often.
  const wait = problem ? INTERVAL : Math.max(INTERVAL, 10 * (performance.now() - started));
  refreshTimer = setTimeout(refresh, Math.min(wait, 60_000));
}

main.addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-post]");
  // The second click of a double click would land on the next job's button.
  if (!button || event.detail > 1) return;
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  const affected = button.closest("li, section");
  notice.textContent = await request(button.dataset.post, "POST").catch((error) => error.message);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), 5000);
  for (const details of affected.querySelectorAll("details")) details.open = false;
  await refresh(false);
});

document.addEventListener("visibilitychange", () => refresh());
refreshTimer = setTimeout(refresh, INTERVAL);
