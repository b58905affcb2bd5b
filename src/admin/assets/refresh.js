// Swaps each part marked data-live for its fresh copy, and leaves forms and the scroll alone.

const EVERY_MS = 3000;
const button = /** @type {HTMLButtonElement} */ (document.getElementById("pause"));
let isPaused = false;

/** @param {string} label */
function show(label) {
  button.textContent = label;
  button.dataset.state = label.toLowerCase();
}

/** @returns {Promise<void>} */
async function refresh() {
  // fetch refuses a URL that holds credentials, and the browser sends them anyway.
  const response = await fetch(location.origin + location.pathname + location.search);
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = [...document.querySelectorAll("[data-live]")];
  // The first request turns the empty page into another one.
  if (Boolean(fresh.querySelector(".heading")) !== Boolean(document.querySelector(".heading"))) {
    document.querySelector("main")?.replaceWith(fresh.querySelector("main") ?? "");
    return;
  }
  for (const part of parts) {
    const copy = fresh.getElementById(part.id);
    if (copy && copy.innerHTML !== part.innerHTML) part.replaceWith(copy);
  }
}

/** @returns {Promise<void>} */
async function tick() {
  const start = performance.now();
  const isInUse = !getSelection()?.isCollapsed || document.querySelector("[data-live] :focus-visible");
  if (!isPaused && !document.hidden && !isInUse) {
    const label = await refresh().then(
      () => "Live",
      () => "Offline",
    );
    if (!isPaused) show(label);
  }
  // A page that is slow to make is asked for less often.
  setTimeout(tick, Math.max(EVERY_MS, 20 * (performance.now() - start)));
}

button.hidden = false;
button.title = "Pause or resume refreshing";
button.addEventListener("click", () => {
  isPaused = !isPaused;
  show(isPaused ? "Paused" : "Live");
});
show("Live");
setTimeout(tick, EVERY_MS);
