// Playback of the recordings in the bridge's directory.

const FILE_LIST_PERIOD_MS = 1500;
const FILE_DATE_FORMAT = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

class RecordingsView {
  #files = [];
  #name = null;
  #loadedVersion = null; // size and modification time of the file when `#timeline` was requested
  #reloadAfterMs = 0;
  #timeline = null;
  #error = null;
  #timeS = 0;
  #pendingSteps = 0; // frames to move by at the next fetch
  #playToken = null; // identifies the running playback loop

  constructor(root) {
    this.root = root;
    const parts = (this.parts = findParts(root));
    this.panels = new FlightPanels(parts.panels);
    this.panels.onseek = (timeS) => {
      this.#pause();
      this.#seek(timeS);
    };
    this.refresh = coalesceCalls(() => this.#refresh());
    this.fetchFrame = coalesceCalls(() => this.#fetchFrame());
    parts.scrub.oninput = () => this.#seek(parts.scrub.valueAsNumber);
    parts.play.onclick = () => this.#togglePlayback();
    parts.back.onclick = () => this.#stepFrames(-1);
    parts.forward.onclick = () => this.#stepFrames(1);
    parts.speed.onchange = () => parts.speed.blur();
    addEventListener("keydown", (event) => this.#handleKey(event));
    new ResizeObserver(() => this.#drawTime()).observe(parts.timeline);
    setInterval(
      () => rpc.hasContact && !root.hidden && !document.hidden && this.refresh(),
      FILE_LIST_PERIOD_MS,
    );
  }

  enter(parameters) {
    const name = parameters.get("file");
    if (name && name !== this.#name) this.#open(name, Number(parameters.get("time")) || 0);
    else this.#saveLocation();
    this.refresh();
  }

  #saveLocation() {
    if (this.#name && !this.root.hidden)
      setViewParameters("recordings", { file: this.#name, time: this.#timeS });
  }

  #open(name, timeS = 0) {
    this.#name = name;
    this.#timeS = timeS;
    this.#reloadAfterMs = 0;
    this.#timeline = this.#loadedVersion = this.#error = this.#playToken = null;
    this.panels.reset();
    this.#saveLocation();
    this.#render();
    this.refresh();
  }

  async #refresh() {
    const { files, directory } = await rpc.request("recordings");
    this.#files = files;
    setText(
      this.parts.directory,
      `The bridge keeps them in ${directory}. Press Record during a flight, or record every flight:`,
    );
    if (!this.#name && files.length) this.#open(files[0].name);
    this.#render();
    const file = files.find(({ name }) => name === this.#name);
    const version = `${file?.bytes} ${file?.modified}`;
    const isOutdated = version !== this.#loadedVersion && performance.now() > this.#reloadAfterMs;
    if (this.#name && isOutdated)
      await this.#loadTimeline(this.#name, version);
  }

  async #loadTimeline(name, version) {
    const startMs = performance.now();
    const timeline = await rpc
      .request("timeline", { name })
      .catch((error) => ({ error: error.message }));
    if (name !== this.#name || !rpc.isConnected) return;
    this.#loadedVersion = version;
    // Reloading a long, growing file must leave the bridge time to serve frames.
    this.#reloadAfterMs = performance.now() + 2 * (performance.now() - startMs);
    this.#error = timeline.error;
    this.#timeline = timeline.error ? null : timeline;
    this.#render();
    if (timeline.error) return;
    const { flight_info: flightInfo, events, counts, result, scalars } = timeline;
    Object.assign(this.panels, {
      flightInfo,
      events,
      counts,
      result,
      scalars,
      rows: timeline.rows.map(parseRow),
    });
    this.parts.scrub.max = timeline.duration;
    this.#seek(this.#timeS);
  }

  #render() {
    const { parts } = this;
    const name = this.#name;
    const timeline = this.#timeline;
    const items = this.#files.map((file) => ({
      key: file.name,
      hint: file.name,
      title: file.name.replace(/^\d{8}-\d{6}-|\.mcap$/gi, ""),
      detail: `${FILE_DATE_FORMAT.format(1000 * file.modified)} · ${formatMegabytes(file.bytes)}`,
    }));
    renderList(parts.list, items, name, (selected) => selected === name || this.#open(selected));
    parts.empty.hidden = Boolean(timeline);
    parts.stage.hidden = !timeline;
    setText(
      parts.status,
      this.#error ? capitalize(this.#error) : name ? "Opening…" : "No recordings yet",
    );
    parts.directory.hidden = parts.directory.nextElementSibling.hidden = Boolean(name);
    setText(parts.play, this.#playToken ? "Pause" : "Play");
    if (!timeline) return;
    setText(parts.title, timeline.flight_info.name || name);
    renderOutcome(parts.outcome, timeline.result);
  }

  #seek(timeS) {
    if (!this.#timeline) return;
    this.#setTime(clamp(timeS, 0, this.#timeline.duration));
    this.fetchFrame();
  }

  #setTime(timeS) {
    this.parts.scrub.value = this.#timeS = timeS;
    this.#drawTime();
  }

  #drawTime() {
    if (!this.#timeline) return;
    const { duration, events } = this.#timeline;
    drawTimeline(this.parts.timeline, this.panels.rows, events, duration, this.#timeS);
    const total = duration.toFixed(2);
    setText(
      this.parts.clock,
      `${this.#timeS.toFixed(2).padStart(total.length, "\u2007")} / ${total} s`,
    );
  }

  async #fetchFrame() {
    const { panels, parts } = this;
    const request = { name: this.#name, time: this.#timeS, frames: this.#pendingSteps };
    this.#pendingSteps = 0;
    const response = await rpc.request("frame_info", request);
    if (request.name !== this.#name) return;
    if (request.frames && response.row && request.time === this.#timeS)
      this.#setTime(response.time);
    if (!this.#playToken) this.#saveLocation();
    panels.setFrame(response.frame_info, response.images);
    panels.row = response.row && parseRow(response.row);
    panels.plan = response.plan;
    panels.draw();
    const frame = response.frame_info && `frame ${response.frame_info.frame}`;
    parts.detail.title = [request.name, frame, response.policy, response.model, response.cause]
      .filter(Boolean)
      .join(" · ");
    setText(parts.detail, parts.detail.title);
    showBanner(parts.banner, response.problems);
  }

  #stepFrames(count) {
    this.#pause();
    this.#pendingSteps += count;
    this.fetchFrame();
  }

  #pause() {
    this.#playToken = null;
    this.#saveLocation();
    this.#render();
  }

  async #togglePlayback() {
    if (this.#playToken) return this.#pause();
    const token = (this.#playToken = {});
    this.#render();
    if (this.#timeS >= this.#timeline.duration) this.#seek(0);
    for (let previousMs = await waitForAnimationFrame(); ;) {
      const nowMs = await waitForAnimationFrame();
      if (this.#playToken !== token) return;
      if (!this.#timeline || this.root.hidden || !rpc.hasContact) return this.#pause();
      this.#seek(this.#timeS + (Math.min(nowMs - previousMs, 250) / 1000) * this.parts.speed.value);
      previousMs = nowMs;
      if (this.#timeS >= this.#timeline.duration) this.#pause();
    }
  }

  // Space plays whichever button has the focus; Enter still activates that button.
  #handleKey(event) {
    const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
    if (this.root.hidden || !this.#timeline || hasModifier || event.target.matches("select"))
      return;
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (direction && event.shiftKey) this.#seek(this.#timeS + direction);
    else if (direction) this.#stepFrames(direction);
    else if (event.key === " ") this.#togglePlayback();
    else return;
    event.preventDefault();
  }
}
