// The editor's top view of a draft, and its pointer handling.

const HIT_RADIUS_PX = 14;
const HANDLE_OFFSET_PX = 40;
const DRAG_THRESHOLD_PX = 3;

class EditorCanvas {
  #onDrag = null;
  #onRelease = null;
  #stroke = null;

  constructor(canvas, editor) {
    this.canvas = canvas;
    this.editor = editor;
    const getPixel = (event) => [event.offsetX, event.offsetY];
    canvas.onpointerdown = (event) => {
      if (!editor.draft) return;
      canvas.setPointerCapture(event.pointerId);
      this.#onDrag =
        event.button || event.shiftKey
          ? this.#startPan(getPixel(event))
          : this.#startDrag(getPixel(event));
      this.draw();
    };
    canvas.onpointermove = (event) => {
      if (this.#onDrag) {
        this.#onDrag(this.mapView.toMetres(getPixel(event)), getPixel(event));
        this.draw();
      } else if (editor.draft) canvas.style.cursor = this.#findItem(getPixel(event)) ? "grab" : "";
    };
    canvas.onpointerup = canvas.onpointercancel = () => this.#endDrag();
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      if (editor.draft) this.#zoom(getPixel(event), Math.exp(-event.deltaY / 600));
    };
    new ResizeObserver(() => this.fit()).observe(canvas);
  }

  fit() {
    const { draft, fieldSizeM } = this.editor;
    if (!draft) return;
    const [halfX, halfY] = draft.path ? fieldSizeM.map((side) => side / 2) : [8, 6];
    const positions = [
      [-halfX, -halfY],
      [halfX, halfY],
      draft.end ?? [0, 0],
      ...listItems(draft).map((item) => item.position ?? item),
    ];
    this.view = MapView.fit(
      new Canvas2d(this.canvas),
      positions,
      this.canvas.clientWidth / (draft.path ? 36 : 12),
    );
    this.draw();
  }

  // Zooms out if `item` is outside the canvas.
  reveal(item) {
    const [x, y] = this.mapView.toPixel(item.position ?? item);
    if (x < 0 || y < 0 || x > this.canvas.clientWidth || y > this.canvas.clientHeight) this.fit();
  }

  #zoom(pixel, factor) {
    const [x, y] = this.mapView.toMetres(pixel);
    const { view } = this;
    const zoom = clamp(view.zoom * factor, 0.05, 400);
    const scale = view.zoom / zoom;
    Object.assign(view, { x: x + (view.x - x) * scale, y: y + (view.y - y) * scale, zoom });
    this.draw();
  }

  #startPan(pixel) {
    const anchor = this.mapView.toMetres(pixel);
    return ([x, y]) =>
      Object.assign(this.view, { x: this.view.x + anchor[0] - x, y: this.view.y + anchor[1] - y });
  }

  #getHandlePixel(item) {
    return this.mapView.getOffsetPixel(item.position, toRadians(item.yaw_deg), HANDLE_OFFSET_PX);
  }

  #isHit(item, pixel) {
    const centre = this.mapView.toPixel(item.position ?? item);
    if (getDistance(centre, pixel) < HIT_RADIUS_PX) return true;
    const outline = item.id ? this.mapView.getGateOutline(toProtocolGate(item)) : [];
    return outline.some(
      (end, index) =>
        index && getSegmentDistance(pixel, outline[index - 1], end) < HIT_RADIUS_PX / 2,
    );
  }

  // Prefers the selected item among overlapping ones. An `offset` of 1 cycles to the next.
  #findItem(pixel, offset = 0) {
    const hits = listItems(this.editor.draft).filter((item) => this.#isHit(item, pixel));
    return hits[Math.max(hits.indexOf(this.editor.selected) + offset, 0) % hits.length];
  }

  #startRotation(item) {
    return (position, pixel) => {
      if (getDistance(pixel, this.mapView.toPixel(item.position)) <= HIT_RADIUS_PX) return;
      updateItem(this.editor.draft, item, { yaw_deg: getBearingDeg(item.position, position) });
    };
  }

  #startDrag(startPixel) {
    const { editor } = this;
    const { draft, selected } = editor;
    const start = this.mapView.toMetres(startPixel);
    if (
      selected?.position &&
      getDistance(this.#getHandlePixel(selected), startPixel) < HIT_RADIUS_PX
    )
      return this.#startRotation(selected);
    if (draft.path?.length === 0) {
      this.#stroke = [start];
      return (position) => this.#stroke.push(position);
    }
    const hit = this.#findItem(startPixel);
    const item = hit ?? insertItem(draft, start);
    editor.select(item);
    if (!hit && !draft.path) return this.#startRotation(item);
    const [x, y] = item.position ?? item;
    let hasMoved = false;
    this.#onRelease = () =>
      hasMoved || item !== selected || editor.select(this.#findItem(startPixel, 1));
    return (position, pixel) => {
      hasMoved ||= getDistance(pixel, startPixel) > DRAG_THRESHOLD_PX;
      if (!hasMoved) return;
      moveItem(draft, item, [x + position[0] - start[0], y + position[1] - start[1]]);
      if (draft.path) editor.validate();
    };
  }

  #endDrag() {
    if (!this.#onDrag) return;
    if (this.#stroke) this.editor.draft.path = sampleStroke(this.#stroke);
    this.#onRelease?.();
    this.#onDrag = this.#onRelease = this.#stroke = null;
    this.editor.commit();
  }

  draw() {
    const { draft, topView, selected, fieldSizeM } = this.editor;
    const painter = new Canvas2d(this.canvas);
    if (!draft || !this.view) return;
    const mapView = (this.mapView = new MapView(painter, this.view));
    if (draft.path) {
      const [left, top] = mapView.toPixel([-fieldSizeM[0] / 2, fieldSizeM[1] / 2]);
      painter.fillRect(
        left,
        top,
        fieldSizeM[0] * this.view.zoom,
        fieldSizeM[1] * this.view.zoom,
        "#3ddc8c0d",
        6,
      );
    }
    mapView.drawGrid();
    if (draft.path) this.#drawPath(mapView, draft.path, topView, selected);
    else this.#drawGates(mapView, draft, selected);
  }

  #drawPath(mapView, path, topView, selected) {
    if (topView) {
      mapView.drawPath(topView.line_m, "#ffffff14", 5 * this.view.zoom);
      mapView.drawPath(topView.line_m, COLOURS.dim, 1, [6, 6]);
      for (const cone of topView.cones_m)
        mapView.painter.fillCircle(mapView.toPixel(cone), 1.5, COLOURS.late);
      mapView.drawGates(topView.gates, COLOURS.accent);
      mapView.drawDrone(topView.start.position_m, topView.start.yaw_rad, COLOURS.ok);
    } else mapView.drawPath([...path, ...path.slice(0, 1)], COLOURS.failsafe, 1.5, [6, 6]);
    mapView.drawPath(this.#stroke ?? [], COLOURS.plan, 3);
    path.forEach((point, index) => {
      const [x, y] = mapView.toPixel(point);
      mapView.painter.fillCircle(
        [x, y],
        point === selected ? 7 : 5,
        point === selected ? COLOURS.text : COLOURS.plan,
      );
      if (!topView) mapView.painter.drawText(index + 1, x + 10, y - 10);
    });
  }

  #drawGates(mapView, { gates, start, end, poles = [] }, selected) {
    const positions = gates.map((gate) => gate.position);
    mapView.drawPath(
      [start.position, ...positions, end ?? positions[0]].filter(Boolean),
      COLOURS.dim,
      1,
      [6, 6],
    );
    mapView.drawPoles(poles.map(({ top, radius }) => ({ top_m: top, radius_m: radius })));
    if (end) mapView.painter.fillCircle(mapView.toPixel(end), 5, COLOURS.failsafe);
    mapView.drawGates(gates.map(toProtocolGate), COLOURS.accent);
    mapView.drawDrone(
      start.position,
      toRadians(start.yaw_deg),
      start === selected ? COLOURS.text : COLOURS.ok,
    );
    if (!selected) return;
    if (selected !== start) mapView.drawGate(toProtocolGate(selected), COLOURS.text);
    mapView.painter.drawLine(
      [mapView.toPixel(selected.position), this.#getHandlePixel(selected)],
      COLOURS.plan,
    );
    mapView.painter.fillCircle(this.#getHandlePixel(selected), 6, COLOURS.plan);
  }
}

function getSegmentDistance(point, start, end) {
  const dx = end[0] - start[0];
  const dy = end[1] - start[1];
  const fraction = clamp(
    ((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy) || 0,
    0,
    1,
  );
  return getDistance(point, [start[0] + fraction * dx, start[1] + fraction * dy]);
}
