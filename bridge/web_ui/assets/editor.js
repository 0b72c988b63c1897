// The track editor. The bridge validates, previews and stores the draft.

const TAB_STORAGE_KEY = "holeshot.editor";
const MAX_TRACK_BYTES = 120_000;
const ARROW_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};
const HINTS = {
  gates:
    "Click to place the next gate, and drag to aim it. Drag a gate to move it, or its blue handle to turn it.",
  blank: "Draw a closed loop on the field in one stroke, or click its points in flying order.",
  path: "Drag a point to move it, or click to add the next one. Gates and cones follow the path.",
  common:
    "Scroll zooms; Shift and drag pans. Keys: Enter adds, arrows move, [ and ] turn, N and P select.",
};

class TrackEditor {
  draft = null;
  selected = null; // a gate entry, the start, or a point of the path
  topView = null;
  #history = []; // drafts as JSON
  #historyIndex = -1;
  #storedId = null; // of the copy that this tab last stored on the bridge

  constructor(root) {
    this.root = root;
    const parts = (this.parts = findParts(root));
    this.editorCanvas = new EditorCanvas(parts.editorCanvas, this);
    this.form = new EditorForm(parts.form, this);
    this.validate = coalesceCalls(() => this.#validate());
    this.preview = coalesceCalls(() => this.#preview());
    this.storeDraft = coalesceCalls(() => this.#storeDraft());
    parts.newGates.onclick = () => this.#load(createGateDraft());
    parts.newPath.onclick = () => this.#load(createPathDraft());
    for (const [select, method] of [
      [parts.builtin, "builtin_track"],
      [parts.drafts, "load_draft"],
    ]) {
      select.onchange = () => {
        this.#requestDraft(method, { name: select.value });
        select.value = "";
      };
    }
    parts.open.onclick = () => parts.file.click();
    parts.file.onchange = () =>
      this.#openFile(parts.file.files[0]).finally(() => (parts.file.value = ""));
    parts.undo.onclick = () => this.#moveInHistory(-1);
    parts.redo.onclick = () => this.#moveInHistory(1);
    parts.fit.onclick = () => this.editorCanvas.fit();
    parts.name.oninput = () => {
      this.draft.name = parts.name.value;
      this.commit();
    };
    parts.save.onclick = () => this.#download().catch(showError);
    parts.items.onchange = () => this.select(listItems(this.draft)[parts.items.value]);
    parts.add.onclick = () => this.#addItem();
    parts.repeat.onclick = () => this.#repeatGate();
    parts.earlier.onclick = () => this.#reorder(-1);
    parts.later.onclick = () => this.#reorder(1);
    parts.remove.onclick = () => this.#requestRemoval();
    parts.removePass.onclick = () => this.#remove([this.selected]);
    parts.removeGate.onclick = () => this.#remove(listPasses(this.draft, this.selected));
    addEventListener("keydown", (event) => this.#handleKey(event));
  }

  // The parameter `toml` comes from the URL that `holeshot track edit TRACK` opens.
  async enter(parameters) {
    setViewParameters("tracks", {}); // a reload must not undo the edits
    if (!this.draft) await this.#initialize().catch(showError);
    const text = parameters.get("toml");
    if (text && this.draft) await this.#requestDraft("parse_track", { name: "track.toml", text });
  }

  async #initialize() {
    const [tracks, { drafts }] = await Promise.all([
      rpc.request("track_names"),
      rpc.request("drafts"),
    ]);
    const tabState = JSON.parse(sessionStorage.getItem(TAB_STORAGE_KEY));
    const newest =
      !tabState && drafts.length
        ? await rpc.request("load_draft", { name: drafts[0].id }).catch(() => null)
        : null;
    if (this.draft) return;
    this.fieldSizeM = tracks.field_m;
    renderOptions(this.parts.builtin, [
      ["", "Built-in track…"],
      ...tracks.names.map((name) => [name, name]),
    ]);
    this.#renderDraftList(drafts);
    this.root.inert = false;
    this.#load((tabState ?? newest)?.draft ?? createGateDraft(), tabState?.storedId);
  }

  #renderDraftList(drafts) {
    const options = drafts.map(({ id, name, modified }) => [
      id,
      `${name} · ${FILE_DATE_FORMAT.format(1000 * modified)}`,
    ]);
    renderOptions(this.parts.drafts, [["", "Recent drafts…"], ...options]);
  }

  #requestDraft(method, fields) {
    return rpc.request(method, fields).then(({ draft }) => this.#load(draft), showError);
  }

  async #openFile(file) {
    if (file?.size > MAX_TRACK_BYTES)
      showToast(
        `${file.name} is over ${MAX_TRACK_BYTES / 1000} kB; convert it with holeshot track convert`,
        true,
      );
    else if (file)
      await this.#requestDraft("parse_track", { name: file.name, text: await file.text() });
  }

  #load(draft, storedId = null) {
    assignGateIds(draft);
    this.#storedId = storedId;
    this.#show(
      draft,
      draft.path?.find((point) => point.includes(null)),
    );
    this.editorCanvas.fit();
  }

  #show(draft, selected) {
    this.draft = draft;
    this.selected = selected;
    this.topView = null;
    this.parts.name.value = draft.name;
    this.commit();
  }

  select(item) {
    this.selected = item;
    this.#renderSelection();
    this.editorCanvas.draw();
    this.preview();
  }

  // Call after every change to the draft.
  commit() {
    const { parts, draft } = this;
    const text = JSON.stringify(draft);
    if (text !== this.#history[this.#historyIndex])
      this.#history.splice(++this.#historyIndex, Infinity, text);
    parts.undo.disabled = this.#historyIndex < 1;
    parts.redo.disabled = this.#historyIndex === this.#history.length - 1;
    setText(
      parts.hint,
      `${HINTS[!draft.path ? "gates" : draft.path.length ? "path" : "blank"]} ${HINTS.common}`,
    );
    this.#saveTabState();
    this.#renderSelection();
    this.editorCanvas.draw();
    this.synchronize();
  }

  // Validates and stores the draft, or shows that the bridge cannot be reached.
  synchronize() {
    if (!this.draft) return;
    this.parts.save.disabled = !rpc.hasContact || this.parts.save.disabled;
    if (!rpc.hasContact)
      return this.#showState(
        "late",
        "Not checked: no contact with the bridge. This tab keeps your edits.",
      );
    this.#showState("ended", "Checking…");
    this.validate().then(this.preview);
    this.storeDraft();
  }

  #showState(className, text) {
    this.parts.state.className = `state ${className}`;
    setText(this.parts.state, text);
  }

  #saveTabState() {
    sessionStorage.setItem(
      TAB_STORAGE_KEY,
      JSON.stringify({ draft: this.draft, storedId: this.#storedId }),
    );
  }

  async #storeDraft() {
    const { draft } = this;
    if (!getSequence(draft).length) return;
    const { stored_id, drafts } = await rpc.request("store_draft", {
      draft,
      name: this.#storedId ?? "",
    });
    if (draft === this.draft) this.#storedId = stored_id;
    this.#saveTabState();
    this.#renderDraftList(drafts);
  }

  #moveInHistory(offset) {
    const text = this.#history[this.#historyIndex + offset];
    if (!text) return;
    this.#historyIndex += offset;
    const draft = JSON.parse(text);
    const isSameKind = !draft.path === !this.draft.path;
    this.#show(
      draft,
      isSameKind ? listItems(draft)[listItems(this.draft).indexOf(this.selected)] : null,
    );
    if (!isSameKind) this.editorCanvas.fit();
  }

  get #selectedIndex() {
    return getSequence(this.draft).indexOf(this.selected);
  }

  #addItem() {
    const index = this.#selectedIndex + 1 || getSequence(this.draft).length;
    this.selected = insertItem(this.draft, suggestPosition(this.draft, index), index);
    this.commit();
    this.editorCanvas.reveal(this.selected);
  }

  #repeatGate() {
    this.selected = structuredClone(this.selected);
    this.draft.gates.push(this.selected);
    this.commit();
  }

  #reorder(offset) {
    const sequence = getSequence(this.draft);
    const index = this.#selectedIndex;
    sequence.splice(index + offset, 0, ...sequence.splice(index, 1));
    this.commit();
  }

  #requestRemoval() {
    if (this.#selectedIndex < 0) return;
    const { parts, draft, selected } = this;
    const numbers = listPasses(draft, selected).map((pass) => getSequence(draft).indexOf(pass) + 1);
    if (numbers.length === 1) return this.#remove([selected]);
    setText(
      parts.removalText,
      `This gate is flown ${numbers.length} times, as gates ${numbers.join(", ")}.`,
    );
    setText(parts.removeGate, `Delete all ${numbers.length} passes`);
    setText(parts.removePass, `Delete only gate ${this.#selectedIndex + 1}`);
    parts.removal.showModal();
  }

  #remove(items) {
    const sequence = getSequence(this.draft);
    for (const item of items) sequence.splice(sequence.indexOf(item), 1);
    this.selected = null;
    this.commit();
  }

  #handleKey(event) {
    if (this.root.hidden || !this.draft || this.parts.removal.open) return;
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey) {
      if (key !== "z" && key !== "y") return;
      document.activeElement.closest("input")?.blur(); // so that the form shows the restored value
      this.#moveInHistory(key === "y" || event.shiftKey ? 1 : -1);
    } else if (event.target.matches("input, select")) return;
    else if (key === "delete" || key === "backspace") this.#requestRemoval();
    else if (key === "escape") this.select(null);
    else if (event.target !== this.parts.editorCanvas || !this.#handleCanvasKey(event, key)) return;
    event.preventDefault();
  }

  // Returns whether the key was handled.
  #handleCanvasKey(event, key) {
    const { draft, selected } = this;
    const items = listItems(draft);
    const direction = ARROW_DIRECTIONS[event.key];
    if (key === "enter") this.#addItem();
    else if (key === "n") this.select(items[(items.indexOf(selected) + 1) % items.length]);
    else if (key === "p") this.select(items.at(Math.max(items.indexOf(selected), 0) - 1));
    else if (selected && direction) {
      const stepM = event.shiftKey ? 1 : 0.1;
      moveItem(
        draft,
        selected,
        direction.map((sign, axis) => (selected.position ?? selected)[axis] + sign * stepM),
      );
      this.commit();
      this.editorCanvas.reveal(selected);
    } else if (selected?.position && (key === "[" || key === "]")) {
      updateItem(draft, selected, { yaw_deg: selected.yaw_deg + (key === "[" ? 5 : -5) });
      this.commit();
    } else return false;
    return true;
  }

  #renderSelection() {
    const { parts, selected, draft } = this;
    const items = listItems(draft);
    const options = items.map((_, index) => [
      index,
      draft.path ? `Point ${index + 1}` : index ? `Gate ${index}` : "Start",
    ]);
    renderOptions(parts.items, [[-1, "Nothing selected"], ...options]);
    parts.items.value = items.indexOf(selected);
    const index = this.#selectedIndex;
    const isLast = index === getSequence(draft).length - 1;
    setText(
      parts.add,
      `${index < 0 || isLast ? "Add" : "Insert"} ${draft.path ? "point" : "gate"}`,
    );
    parts.form.hidden = !selected;
    if (!selected) return;
    parts.earlier.disabled = index < 1;
    parts.later.disabled = index < 0 || isLast;
    parts.remove.disabled = index < 0;
    parts.repeat.hidden = !selected.id;
    this.form.render(selected);
  }

  get #fileName() {
    return `${this.draft.name.replace(/[^\p{L}\p{N}_]+/gu, "-").replace(/^-|-$/g, "") || "track"}.toml`;
  }

  async #validate() {
    const { parts, draft } = this;
    const text = JSON.stringify(draft);
    const isBlank = !getSequence(draft).length;
    const response = isBlank
      ? {}
      : await rpc.request("validate", { draft }).catch((error) => ({ problem: error.message }));
    if (draft !== this.draft || !rpc.hasContact) return;
    const { top_view: topView, toml, problem } = response;
    this.topView = topView;
    this.editorCanvas.draw();
    if (text !== JSON.stringify(draft)) return; // a newer validation follows
    if (toml)
      this.#showState(
        "ok",
        `Ready to fly: ${topView.gates.length} gates, ${topView.length_m.toFixed(0)} m a lap.`,
      );
    else
      this.#showState(isBlank ? "ended" : "late", capitalize(problem ?? "Nothing is drawn yet."));
    parts.save.disabled = !toml;
    setText(parts.toml, toml ?? "");
    setText(
      parts.command,
      `holeshot race --track ${this.#fileName}${draft.path ? " --policy sticks" : ""}`,
    );
  }

  async #preview() {
    const gate = this.draft.path ? -1 : this.#selectedIndex;
    const response =
      this.topView && (await rpc.request("preview", { draft: this.draft, gate }).catch(() => null));
    const image = response?.images[0];
    const painter = new Canvas2d(this.parts.preview);
    setText(this.parts.viewpoint, gate < 0 ? "From the start" : `Into gate ${gate + 1}`);
    if (image) painter.drawImage(image);
    this.parts.preview.dataset.drawn = Boolean(image);
    image?.close();
  }

  async #download() {
    const { toml, problem } = await rpc.request("validate", { draft: this.draft });
    if (!toml) throw new Error(problem);
    const href = URL.createObjectURL(new Blob([toml], { type: "application/toml" }));
    createElement("a", { href, download: this.#fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  }
}
