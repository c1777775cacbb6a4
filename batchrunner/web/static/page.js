// Live figures and keys. Everything but a correction also works without this file.

const REFRESH_MS = 2000;
const OVERDUE_MS = 4000;
const GIVE_UP_MS = 30_000;
const SIGNED_OUT = "You are signed out, as happens when the server restarts.";
const byId = (id) => document.getElementById(id);

// Change only what differs, so that focus, a selection and an open menu outlast a refresh.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  wanted.forEach((node, at) => {
    const twin = node.id && [...old.children].find((child) => child.id === node.id);
    while (twin && old.childNodes[at] !== twin) old.childNodes[at].remove();
    const here = old.childNodes[at] ?? null;
    if (twin || (here && !here.id && !node.id)) morph(here, node);
    else old.insertBefore(node, here);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

// Returns what went wrong, if the server says.
async function refresh() {
  const signal = AbortSignal.timeout(GIVE_UP_MS);
  const response = await fetch(document.body.dataset.refresh, { signal });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) return SIGNED_OUT;
  if (!response.ok) return fresh.getElementById("why")?.textContent ?? "Reload it to see why.";
  for (const old of document.querySelectorAll("[data-live]")) {
    morph(old, fresh.getElementById(old.id));
  }
  if (!fresh.body.dataset.refresh) delete document.body.dataset.refresh;
}

// With no trouble, the figures are live.
function warn(trouble) {
  byId("stale").hidden = !trouble;
  byId("trouble").textContent = trouble ?? "";
  byId("sign-in").hidden = trouble !== SIGNED_OUT;
}

async function keepFresh() {
  const silence = "The server is not answering.";
  while (document.body.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const overdue = setTimeout(warn, OVERDUE_MS, silence);
    warn(await refresh().catch(() => silence));
    clearTimeout(overdue);
  }
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu.contains(except)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  if (!target.closest("#download a")) return;
  for (const warning of document.querySelectorAll(".of-download")) warning.remove();
});

document.addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey, repeat, isComposing } = event;
  if (repeat || isComposing) return; // a key held down must not pass verdicts on unread answers
  if (key === "Escape") closeMenus(null);
  if (ctrlKey || metaKey || altKey || target.matches("input, select, textarea")) return;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (!control || control.closest("[hidden]")) return;
  event.preventDefault();
  control.matches("input") ? control.focus() : control.click();
});

// A second press, before the next page has come, would be taken for somebody else's verdict.
let sent = false;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (sent) event.preventDefault();
  sent = true;
  event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// A notice is for this visit, and a token for no bookmark or history.
const address = new URL(location);
for (const name of ["notice", "token"]) address.searchParams.delete(name);
history.replaceState(null, "", address);

// A server never sees the fragment, but its redirect keeps that of the request.
const signingIn = byId("signing-in");
if (signingIn) signingIn.action += location.hash;
byId("sign-in").addEventListener("click", (event) => {
  event.preventDefault();
  location.reload();
});

const { saved } = byId("notice").dataset;
if (saved) sessionStorage.removeItem(saved);

keepFresh();
