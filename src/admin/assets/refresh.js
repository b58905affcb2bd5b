// Keeps the page up to date. It changes only the nodes that differ from a fresh copy, so that
// the selection, the focus, the scroll and what is being typed all stay.

const EVERY_MS = 3000;
/** An answer that takes longer than this, and than twice the usual, no longer counts as live. */
const STALLED_AFTER_MS = 2000;
const GIVE_UP_AFTER_MS = 20_000;
/** A page that is slow to make is asked for less often, so that it takes a tenth of a core. */
const REST_FACTOR = 10;

const button = /** @type {HTMLButtonElement} */ (document.getElementById("pause"));
let isPaused = false;
let isRefreshing = false;
let updatedAt = new Date();
let timer = 0;
/** How long the latest two answers took. One slow answer says nothing about the next. */
let took = [0, 0];

/** @param {string} label */
function showLive(label) {
  button.textContent = label;
  button.dataset.state = "live";
}

/** @param {"Paused" | "Stalled" | "Offline"} state */
function showFrozen(state) {
  button.textContent = `${state} · as of ${updatedAt.toISOString().slice(11, 19)}`;
  button.dataset.state = state.toLowerCase();
}

/**
 * What tells a node from its siblings. Those with the same key are matched in order.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const name = node instanceof HTMLOptionElement ? node.value : node.getAttribute("data-key");
  return `${node.nodeName} ${name ?? node.id}`;
}

/**
 * Makes `node` equal to `fresh`.
 * @param {Node} node
 * @param {Node} fresh
 */
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element && fresh instanceof Element)) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of Array.from(node.attributes)) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of Array.from(fresh.attributes)) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

/**
 * @param {Element} parent
 * @param {Element} fresh
 */
function updateChildren(parent, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const child of Array.from(parent.childNodes)) {
    const key = keyOf(child);
    if (!unused.get(key)?.push(child)) unused.set(key, [child]);
  }
  const wanted = Array.from(fresh.childNodes, (freshChild) => {
    const child = unused.get(keyOf(freshChild))?.shift();
    if (child) update(child, freshChild);
    return child ?? document.importNode(freshChild, true);
  });
  for (const child of Array.from(unused.values()).flat()) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** @returns {Promise<Element>} */
async function fetchMain() {
  // fetch refuses a URL that holds credentials, and the browser sends them anyway.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_AFTER_MS) });
  const main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!response.ok || !main) throw new Error(response.statusText);
  return main;
}

/** @param {Element} fresh */
function showMain(fresh) {
  const focused = document.activeElement;
  update(/** @type {Element} */ (document.querySelector("main")), fresh);
  // A row that has moved up its table has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  updatedAt = new Date();
}

/** @returns {Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  if (isPaused || isRefreshing || document.hidden) return;
  isRefreshing = true;
  const start = performance.now();
  const stall = setTimeout(
    () => isPaused || showFrozen("Stalled"),
    Math.max(STALLED_AFTER_MS, 2 * Math.min(...took)),
  );
  const fresh = await fetchMain().catch(() => null);
  clearTimeout(stall);
  isRefreshing = false;
  if (isPaused) return;

  let rest = EVERY_MS;
  if (fresh) {
    took = [took[1], performance.now() - start];
    rest = Math.max(rest, REST_FACTOR * Math.min(...took));
    showMain(fresh);
    showLive(rest < 2 * EVERY_MS ? "Live" : `Every ${Math.round(rest / 1000)}s`);
  } else {
    showFrozen("Offline");
  }
  timer = setTimeout(refresh, rest);
}

button.hidden = false;
button.title = "Pause or resume refreshing";
button.addEventListener("click", () => {
  isPaused = !isPaused;
  if (isPaused) showFrozen("Paused");
  else void refresh();
});
document.addEventListener("visibilitychange", refresh);
showLive("Live");
timer = setTimeout(refresh, EVERY_MS);
