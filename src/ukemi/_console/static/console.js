// Keeps the parts of a page that are marked `data-live` up to date. Every page also works without this.

const REFRESH_MS = 2500;
const SETTLE_MS = 700; // a click this soon after the page has moved was aimed at what was there before
const FORMATS = {
  moment: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
  hour: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  day: { month: "short", day: "numeric" },
};

const all = (root, selector) => [...root.querySelectorAll(selector)];
let leaving = false;

function showLocalTimes(root) {
  for (const element of all(root, "[data-local]")) {
    const at = new Date(element.getAttribute("datetime"));
    element.textContent = at.toLocaleString("en", FORMATS[element.dataset.local]);
  }
}

// Makes `old` look like `fresh` and keeps its nodes, and with them the focus, what is typed and what is unfolded.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("textarea, input:not([type=hidden])") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""} ${node.getAttribute?.("name") ?? ""}`;
  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const found = unused.findIndex((node) => kindOf(node) === kindOf(child));
    if (found < 0) return child;
    morph(unused[found], child);
    return unused.splice(found, 1)[0];
  });
  for (const node of unused) {
    if (node.matches?.(".review") && hasTyping(node)) node.classList.add("gone");
    else node.remove();
  }
  // Only those that are out of order move, since a node that moves loses the focus.
  let next = null;
  for (const node of wanted.reverse()) {
    const isPlaced = node.parentNode === old && (!next || node.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!isPlaced) old.insertBefore(node, next);
    next = node;
  }
}

function hasTyping(card) {
  return all(card, "textarea, input:not([type])").some((field) => field.value);
}

function update(fresh) {
  const topOf = (button) => button.getBoundingClientRect().top;
  const places = new Map(all(document, "main button").map((button) => [button, topOf(button)]));
  const focused = document.activeElement;
  showLocalTimes(fresh);
  for (const part of all(document, "[data-live]")) {
    const replacement = fresh.getElementById(part.getAttribute("id"));
    if (replacement) morph(part, replacement);
  }
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  document.title = fresh.title;
  if (all(document, "main button").some((button) => !(Math.abs(places.get(button) - topOf(button)) < 8))) settle();
}

function settle() {
  document.body.classList.add("settling");
  setTimeout(() => document.body.classList.remove("settling"), SETTLE_MS);
}

async function refresh() {
  if (!document.hidden && !leaving) {
    try {
      const response = await fetch(location.href, { headers: { "x-ukemi-refresh": "1" }, signal: AbortSignal.timeout(20000) });
      const offline = document.getElementById("offline");
      if (response.redirected || response.status === 404) return location.assign(response.url);
      offline.hidden = response.ok;
      if (response.ok) update(new DOMParser().parseFromString(await response.text(), "text/html"));
    } catch {
      document.getElementById("offline").hidden = leaving;
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

document.addEventListener("click", (event) => {
  for (const menu of all(document, ".menu[open]")) menu.open = menu.contains(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const menu of all(document, ".menu[open]")) menu.open = false;
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (leaving || (question && !confirm(question))) return event.preventDefault();
  leaving = true; // a double click sends once
  setTimeout(() => (leaving = false), 2 * REFRESH_MS);
});

// There is always one empty severity rule to type into.
document.addEventListener("input", (event) => {
  const rule = event.target.closest(".rules .pair:last-of-type");
  if (!rule?.querySelector("input").value) return;
  rule.after(rule.cloneNode(true));
  rule.nextElementSibling.querySelector("input").value = "";
});

addEventListener("pageshow", () => (leaving = false));

showLocalTimes(document);
if (document.querySelector("main > .notice.good")) settle(); // the second click of a double click
if (document.querySelector("main [data-live]")) setTimeout(refresh, REFRESH_MS);
