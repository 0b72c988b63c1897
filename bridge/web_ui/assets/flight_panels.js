// The panels of one flight, live or recorded.

const CHART_S = 10;
const PANELS_MS = 100; // the camera is drawn more often than the rest
const TILES = [
  "speed",
  "height",
  "gates passed",
  "last lap",
  "ok",
  "late",
  "failsafe",
  "superseded",
];

class FlightPanels {
  #drawnMs = -Infinity;
  #timer;
  onseek = null;

  constructor(container) {
    container.append(document.getElementById("panels").content.cloneNode(true));
    const parts = (this.parts = findParts(container));
    this.tiles = Object.fromEntries(
      TILES.map((name) => {
        const value = createElement("span");
        const unit = createElement("small");
        value.dataset.tile = name;
        parts.tiles.append(
          createElement(
            "div",
            {},
            createElement("dt", {}, name),
            createElement("dd", {}, value, unit),
          ),
        );
        return [name, { value, unit }];
      }),
    );
    parts.stages.append(
      createElement(
        "tr",
        {},
        ...["ms", "median", "p99"].map((name) => createElement("th", {}, name)),
      ),
    );
    this.stageCells = [...STAGES, "total"].map((name) => {
      const cells = [createElement("td"), createElement("td")];
      const key = name in STAGE_COLOURS ? [createDot(STAGE_COLOURS[name])] : [];
      parts.stages.append(createElement("tr", {}, createElement("td", {}, ...key, name), ...cells));
      return cells;
    });
    for (const [axis, colour] of Object.entries(AXIS_COLOURS))
      parts.legend.appendChild(createElement("span", {}, axis)).style.color = colour;
    this.extras = new ExtraPanels(parts);
    this.reset();
    new ResizeObserver(() => this.draw()).observe(container);
  }

  reset() {
    this.setFrame(null, []);
    this.extras.reset();
    Object.assign(this, {
      flightInfo: null,
      rows: [],
      row: null,
      plan: null,
      result: null,
      events: [],
      scalars: [],
      counts: {},
    });
  }

  setFrame(frameInfo, images) {
    for (const image of this.images ?? []) image?.close();
    Object.assign(this, { frameInfo, images });
  }

  draw() {
    drawCamera(this.parts.camera, this.images[0], this.frameInfo, this.row);
    clearTimeout(this.#timer);
    const waitMs = this.#drawnMs + PANELS_MS - performance.now();
    if (waitMs > 0) this.#timer = setTimeout(() => this.#drawPanels(), waitMs);
    else this.#drawPanels();
  }

  #drawPanels() {
    this.#drawnMs = performance.now();
    const { parts, flightInfo, rows, row, plan, result } = this;
    const truth = result?.gates?.length ? result.gates : null;
    const now = row?.time ?? 0;
    const flownCount = rows.findLastIndex((each) => each.time <= now) + 1;
    drawMap(parts.map, { course: flightInfo?.course, plan, truth, rows, flownCount, row });
    const last = rows.at(-1)?.time ?? 0;
    const first = Math.max(Math.min(now + CHART_S / 2, last) - CHART_S, 0);
    const span = [first, first + CHART_S];
    const cursor = this.onseek ? now : NaN;
    const recent = rows.filter((each) => each.time >= span[0] && each.time <= span[1]);
    const budget = flightInfo && !flightInfo.lockstep ? flightInfo.budget_ms : null;
    setText(
      parts.budget,
      budget ? `budget ${budget.toFixed(1)} ms` : flightInfo ? "lockstep: no deadline" : "",
    );
    drawLatency(parts.latency, recent, span, budget, cursor);
    drawControls(parts.controls, recent, span, cursor);
    this.extras.drawScalars(this.scalars, span, now, cursor);
    this.extras.drawImages(this.frameInfo?.extra_images ?? [], this.images.slice(1));
    this.#renderStages(recent, budget);
    this.#renderTiles(this.onseek ? now : Infinity);
    this.#renderEvents();
  }

  #renderStages(rows, budget) {
    const series = [...STAGES.map((stage) => rows.map((row) => row[stage])), rows.map(getTotalMs)];
    series.forEach((values, index) =>
      this.stageCells[index].forEach((cell, column) => {
        const value = getPercentile(values, column ? 0.99 : 0.5);
        setText(cell, formatFixed(value, 2));
        cell.className = budget && value > budget ? "failsafe" : "";
      }),
    );
  }

  #renderTiles(now) {
    const { row, counts } = this;
    const course = this.flightInfo?.course;
    const setTile = (name, value, unit = "", className = "") => {
      setText(this.tiles[name].value, value);
      setText(this.tiles[name].unit, unit);
      this.tiles[name].value.className = className;
    };
    setTile("speed", formatFixed(row?.speed, 1), "m/s");
    setTile("height", formatFixed(row?.z, 1), "m");
    const total = course ? course.gates.length * course.laps : Infinity;
    const hasResult = this.result && !(now < this.rows.at(-1)?.time);
    const passed = hasResult ? this.result.gates_passed : Math.min(row?.gate, total);
    setTile("gates passed", formatFixed(passed, 0), course ? `of ${total}` : "");
    setTile(
      "last lap",
      formatFixed(
        this.events.findLast(({ kind, time }) => kind === "lap" && time <= now)?.duration_s,
        2,
      ),
      "s",
    );
    for (const status of STATUSES)
      setTile(
        status,
        counts[status]?.toLocaleString("en") ?? "–",
        "",
        counts[status] ? status : "",
      );
  }

  #renderEvents() {
    const events = this.events.toSorted((a, b) => a.time - b.time).reverse();
    const key = JSON.stringify(events);
    if (key === this.renderedEventsKey) return;
    this.renderedEventsKey = key;
    this.parts.events.replaceChildren(
      ...events.map(({ time, kind, text }) =>
        createElement(
          "li",
          { onclick: () => this.onseek?.(time) },
          createElement("time", {}, `${formatFixed(time, 1)} s`),
          createElement("span", { className: kind }, text),
        ),
      ),
    );
  }
}
