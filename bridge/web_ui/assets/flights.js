// The live view. It shows the flight that the user selected, or else follows the newest one.

const LIST_PERIOD_MS = 400;
const HIDDEN_POLL_PERIOD_MS = 250;
const MAX_LIVE_ROWS = 7200;
const MAX_LIVE_SCALARS = 2400;
const OUTCOME_DISPLAY_S = 5; // before following moves from an ended flight to an older, active one
const STALLED_S = 2;

class FlightsView {
  #flights = []; // the status of each active or recently ended flight, oldest first
  #flight = null; // the status of the displayed flight
  #selectedKey = null;
  #cursor = {};
  #isComplete = false; // the displayed flight has ended, and all its data has arrived
  #pendingAction = null;

  constructor(root) {
    this.root = root;
    const parts = (this.parts = findParts(root));
    this.panels = new FlightPanels(parts.panels);
    // Using a control selects the flight, so that no action can reach a newer one by accident.
    for (const type of ["pointerdown", "focusin"])
      parts.actions.addEventListener(type, () => this.#select(this.#flight.key));
    parts.follow.onclick = () => this.#select(null);
    parts.policy.onchange = () => this.render();
    parts.swap.onclick = () => {
      const policy = parts.policy.value;
      this.#runAction("swap", { policy }, () => `${policy} is flying.`);
    };
    parts.shadow.onclick = () => {
      const policy = this.#flight.shadow ? null : parts.policy.value;
      this.#runAction("shadow", { policy }, () =>
        policy ? `${policy} is the shadow.` : "The shadow has stopped.",
      );
    };
    parts.record.onclick = () => {
      const stop = Boolean(this.#flight.recording?.running);
      this.#runAction("record", { options: { stop } }, ([{ path, saved }]) =>
        stop ? `Saved ${saved} frames in ${path}` : `Recording to ${path}`,
      );
    };
    const uploadDialog = new ModelUploadDialog(parts.modelDialog, async (policy) => {
      await this.#refreshList();
      parts.policy.value = policy;
      showToast(`${policy} is loaded. Swap or Shadow runs it.`);
      this.render();
    });
    for (const button of root.querySelectorAll(".load-model"))
      button.onclick = () => uploadDialog.open();
    this.#runListLoop();
    this.#runPollLoop();
  }

  enter(parameters) {
    this.#select(parameters.get("flight") ?? this.#selectedKey);
  }

  #select(key) {
    this.#selectedKey = key;
    if (!this.root.hidden) setViewParameters("flights", key ? { flight: key } : {});
    this.#updateDisplayedFlight();
  }

  // This runs in every view: it is the heartbeat, and it keeps the bridge collecting rows.
  async #runListLoop() {
    for (; ; await sleep(rpc.isConnected ? LIST_PERIOD_MS : 50)) {
      if (rpc.isConnected) await this.#refreshList().catch(() => {});
    }
  }

  async #refreshList() {
    const { flights, policies } = await rpc.requestAsHeartbeat("flights");
    this.#flights = flights;
    renderOptions(
      this.parts.policy,
      policies.map((name) => [name, name]),
    );
    const isKnown = [...flights, this.#flight].some((flight) => flight?.key === this.#selectedKey);
    if (this.#selectedKey && !isKnown) this.#select(null);
    const shown = this.#flight;
    // A flight that is no longer listed ended long ago, or with its bridge.
    if (shown)
      this.#flight = flights.find(({ key }) => key === shown.key) ?? {
        ...shown,
        ended_s: Infinity,
      };
    this.#updateDisplayedFlight();
  }

  #findFlightToFollow() {
    const newest = this.#flights.at(-1);
    if (this.#flight && newest?.ended_s < OUTCOME_DISPLAY_S) return newest;
    return this.#flights.findLast((flight) => !hasEnded(flight)) ?? newest;
  }

  #updateDisplayedFlight() {
    const flight = this.#selectedKey
      ? this.#flights.find(({ key }) => key === this.#selectedKey)
      : this.#findFlightToFollow();
    if (flight && flight.key !== this.#flight?.key) {
      this.#flight = flight;
      this.#cursor = {};
      this.#isComplete = false;
      this.parts.policy.value = flight.shadow?.policy ?? flight.policy;
      this.panels.reset();
    }
    this.render();
  }

  // A hidden view polls too, slowly, so that it has the outcome even if the bridge then stops.
  async #runPollLoop() {
    for (;;) {
      const canPoll = rpc.isConnected && this.#flight && !this.#isComplete;
      if (canPoll) await this.#poll().catch(() => sleep(LIST_PERIOD_MS));
      if (!canPoll || this.root.hidden || document.hidden) await sleep(HIDDEN_POLL_PERIOD_MS);
      else await Promise.race([waitForAnimationFrame(), sleep(HIDDEN_POLL_PERIOD_MS)]);
    }
  }

  async #poll() {
    const { panels } = this;
    const cursor = this.#cursor;
    const update = await rpc.request("poll", {
      name: this.#flight.key,
      flight: this.#flight.flight,
      cursor,
    });
    if (cursor !== this.#cursor) return; // another flight is displayed by now
    this.#isComplete = update.is_complete;
    if (!update.cursor) return; // the bridge no longer has this flight
    this.#cursor = update.cursor;
    panels.flightInfo = update.flight_info ?? panels.flightInfo;
    for (const name of ["plan", "events", "result", "counts"])
      panels[name] = update[name] ?? panels[name];
    panels.rows.push(...update.rows.map(parseRow));
    if (panels.rows.length > 1.2 * MAX_LIVE_ROWS) panels.rows = panels.rows.slice(-MAX_LIVE_ROWS);
    panels.scalars = [...panels.scalars, ...update.scalars].slice(-MAX_LIVE_SCALARS);
    panels.row = panels.rows.at(-1);
    if (update.frame_info) panels.setFrame(update.frame_info, update.images);
    if (!this.root.hidden) panels.draw();
    if (update.result) this.render();
  }

  async #runAction(action, fields, describeResult) {
    const { key, flight } = this.#flight;
    this.#pendingAction = { key, policy: fields.policy };
    this.render();
    try {
      showToast(
        describeResult((await rpc.request(action, { name: key, flight, ...fields })).result),
      );
      await this.#refreshList();
    } catch (error) {
      showError(error);
    }
    this.#pendingAction = null;
    this.render();
  }

  render() {
    const { parts, panels } = this;
    const flight = this.#flight;
    parts.empty.hidden = Boolean(flight);
    parts.stage.hidden = !flight;
    if (!flight) return;
    const listed = this.#flights.some(({ key }) => key === flight.key)
      ? this.#flights
      : [flight, ...this.#flights];
    renderList(parts.list, listed.map(describeListItem), flight.key, (key) => this.#select(key));
    setText(
      parts.title,
      getFlightName(flight) + (hasEnded(flight) ? ` (${describeEnd(flight)})` : ""),
    );
    setText(
      parts.detail,
      [`Flown by ${flight.policy}`, flight.model, flight.shadow && `shadow ${flight.shadow.policy}`]
        .filter(Boolean)
        .join(" · "),
    );
    parts.detail.title = parts.detail.textContent;
    renderOutcome(parts.outcome, panels.result);
    parts.follow.disabled = !this.#selectedKey;
    parts.stage.classList.toggle("active", !hasEnded(flight));
    this.#renderActions(flight);
    showBanner(parts.banner, this.#listWarnings(flight));
    panels.extras.renderStatus(flight);
  }

  #renderActions(flight) {
    const { parts } = this;
    const isRecording = Boolean(flight.recording?.running) && !hasEnded(flight);
    parts.actions.disabled = hasEnded(flight) || !rpc.hasContact || Boolean(this.#pendingAction);
    parts.swap.disabled = parts.policy.value === flight.policy && !flight.fault;
    setText(parts.shadow, flight.shadow ? "Stop shadow" : "Shadow");
    setText(
      parts.record,
      isRecording ? `Stop · ${formatMegabytes(flight.recording.bytes)}` : "Record",
    );
    parts.record.classList.toggle("on", isRecording);
  }

  #listWarnings(flight) {
    const { recording } = flight;
    const requested = this.#pendingAction?.key === flight.key ? this.#pendingAction.policy : null;
    const loading = [...new Set([requested, ...(flight.loading ?? [])])].filter(Boolean);
    const live = [
      loading.length && `Loading ${loading.join(", ")}… ${flight.policy} keeps flying.`,
      !flight.connected &&
        "the client has lost its connection; the bridge is waiting for it to resume",
      flight.connected &&
        isStalled(flight) &&
        `no frame has arrived for ${flight.idle_s.toFixed(0)} s`,
      flight.fault,
      flight.shadow?.cause && `the shadow failed: ${flight.shadow.cause}`,
    ];
    return [
      ...(hasEnded(flight) ? [] : live),
      recording?.problem && `the recording stopped: ${recording.problem}`,
      recording?.dropped && `the recording has dropped ${recording.dropped} frames`,
    ].filter(Boolean);
  }
}

const hasEnded = (flight) => flight.ended_s !== null;
const isStalled = (flight) => !flight.lockstep && flight.idle_s > STALLED_S;
const getFlightName = (flight) => flight.name || `Flight ${flight.flight}`;
const describeEnd = ({ finished }) =>
  finished === null ? "ended" : finished ? "finished" : "did not finish";

function getFlightHealth(flight) {
  if (hasEnded(flight) || !rpc.hasContact) return "ended";
  if (flight.fault || !flight.connected || isStalled(flight)) return "failsafe";
  return !flight.lockstep && flight.latency_ms.p99 > flight.budget_ms ? "late" : "ok";
}

function describeListItem(flight) {
  const live = rpc.hasContact
    ? `${formatFixed(flight.latency_ms.p50, 1)} ms${flight.recording?.running ? " · rec" : ""}`
    : "no contact";
  return {
    key: flight.key,
    title: getFlightName(flight),
    detail: `#${flight.flight} · ${flight.policy} · ${hasEnded(flight) ? describeEnd(flight) : live}`,
    status: getFlightHealth(flight),
  };
}
