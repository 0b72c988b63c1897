// Text from clients and users reaches the page as text nodes only, never as markup.

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function findParts(root) {
  const named = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return Object.fromEntries(named);
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function createDot(colour) {
  const element = createElement("i", { className: "dot" });
  element.style.color = colour;
  return element;
}

function showBanner(banner, lines) {
  banner.hidden = !lines.length;
  setText(banner, lines.map(capitalize).join("\n"));
}

// Buttons are kept from one call to the next, so that a refresh never swallows a click.
function renderList(list, items, current, select) {
  while (list.children.length > items.length) list.lastChild.remove();
  items.forEach((item, index) => {
    const button =
      list.children[index] ??
      list.appendChild(
        createElement(
          "button",
          {},
          createElement("b", {}, createElement("i"), createElement("span")),
          createElement("small"),
        ),
      );
    button.querySelector("i").className = item.status ? `dot ${item.status}` : "";
    setText(button.querySelector("span"), item.title);
    setText(button.querySelector("small"), item.detail);
    button.title = item.hint ?? item.title;
    button.setAttribute("aria-current", item.key === current);
    button.onclick = () => select(item.key);
  });
}

function showToast(text, isError = false) {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: capitalize(text), hidden: false });
  element.classList.toggle("bad", isError);
  clearTimeout(showToast.timer);
  showToast.timer = setTimeout(() => (element.hidden = true), isError ? 9000 : 3500);
}

const showError = (error) => showToast(error.message, true);
const capitalize = (text) =>
  text.replace(
    /^(the|it|there|a|no|cannot|nothing|gate|flight|point)\b/,
    (word) => word[0].toUpperCase() + word.slice(1),
  );
const isFiniteNumber = Number.isFinite;
const formatFixed = (value, digits) => (isFiniteNumber(value) ? value.toFixed(digits) : "–");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const formatMegabytes = (bytes) => `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const waitForAnimationFrame = () => new Promise(requestAnimationFrame);

// Runs `callback` now, and once more afterwards if it was called again meanwhile.
function coalesceCalls(callback) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      await callback().catch(showError);
    }
    isRunning = false;
  };
}

// `options` holds [value, label] pairs. An unchanged list is left alone, so it can stay open.
function renderOptions(select, options) {
  const key = JSON.stringify(options);
  if (select.dataset.options === key) return;
  select.dataset.options = key;
  const previous = select.value;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  if (options.some(([value]) => value === previous)) select.value = previous;
}

function renderOutcome(element, result) {
  element.hidden = !result;
  if (!result) return;
  const laps = result.lap_times_s.map((lapS) => `${formatFixed(lapS, 2)} s`).join(", ");
  const time = isFiniteNumber(result.time_s) ? ` in ${result.time_s.toFixed(2)} s` : "";
  const parts = [
    result.finished
      ? `Finished${time}`
      : `Did not finish${result.reason ? `: ${result.reason}` : ""}`,
    `${result.gates_passed} of ${result.gates_total} gates`,
    laps && `laps ${laps}`,
    isFiniteNumber(result.frames) && `${result.late_frames ?? 0} of ${result.frames} frames late`,
  ];
  setText(element, parts.filter(Boolean).join(" · "));
  element.classList.toggle("good", result.finished);
}

// Stores a view's state in the URL, so that a reload restores it.
function setViewParameters(view, parameters) {
  const query = String(new URLSearchParams(parameters));
  const fragment = `#${view}${query && "?"}${query}`;
  if (location.hash !== fragment) history.replaceState(null, "", fragment);
}

function renderTable(table, headings, rows) {
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  table.replaceChildren(createRow("th", headings), ...rows.map((cells) => createRow("td", cells)));
}
