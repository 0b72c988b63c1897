// Top view: world x points right and world y points up.

const UNIT_SQUARE = [
  [1, 1],
  [-1, 1],
  [-1, -1],
  [1, -1],
  [1, 1],
];
const UNIT_CIRCLE = Array.from({ length: 25 }, (_, index) => [
  Math.cos((index * Math.PI) / 12),
  Math.sin((index * Math.PI) / 12),
]);

class MapView {
  // `view` is { x, y, zoom }: the centre in metres, and pixels per metre.
  constructor(painter, view) {
    Object.assign(this, { painter, view });
  }

  static fit(painter, points, margin = 40) {
    const low = [Infinity, Infinity];
    const high = [-Infinity, -Infinity];
    for (const point of points) {
      if (!isFiniteNumber(point[0] + point[1])) continue;
      for (const axis of [0, 1]) {
        low[axis] = Math.min(low[axis], point[axis]);
        high[axis] = Math.max(high[axis], point[axis]);
      }
    }
    if (!isFiniteNumber(low[0])) return { x: 0, y: 0, zoom: Math.max(painter.width, 100) / 40 };
    const zoom = Math.min(
      ...[painter.width, painter.height].map(
        (side, axis) => Math.max(side - 2 * margin, 10) / Math.max(high[axis] - low[axis], 4),
      ),
    );
    return { x: (low[0] + high[0]) / 2, y: (low[1] + high[1]) / 2, zoom };
  }

  toPixel = ([x, y]) => [
    this.painter.width / 2 + (x - this.view.x) * this.view.zoom,
    this.painter.height / 2 - (y - this.view.y) * this.view.zoom,
  ];

  toMetres = ([x, y]) => [
    this.view.x + (x - this.painter.width / 2) / this.view.zoom,
    this.view.y - (y - this.painter.height / 2) / this.view.zoom,
  ];

  // Returns the pixel `ahead` and `left` pixels from `position`, facing `heading`.
  getOffsetPixel(position, heading, ahead, left = 0) {
    const [x, y] = this.toPixel(position);
    const cos = Math.cos(heading);
    const sin = Math.sin(heading);
    return [x + ahead * cos - left * sin, y - ahead * sin - left * cos];
  }

  drawGrid() {
    const { painter, view } = this;
    const step = roundUpToStep(40 / view.zoom);
    const gap = step * view.zoom;
    const [x0, y0] = this.toPixel([0, 0]);
    const first = (origin) => ((origin % gap) + gap) % gap;
    if (!(gap > 1 && isFiniteNumber(gap))) return;
    for (let x = first(x0); x < painter.width; x += gap)
      painter.fillRect(Math.round(x), 0, 1, painter.height, "#ffffff0b");
    for (let y = first(y0); y < painter.height; y += gap)
      painter.fillRect(0, Math.round(y), painter.width, 1, "#ffffff0b");
    const base = painter.height - 14;
    painter.drawLine(
      [
        [12, base - 4],
        [12, base],
        [12 + gap, base],
        [12 + gap, base - 4],
      ],
      COLOURS.dim,
    );
    painter.drawText(`${Number(step.toPrecision(1))} m`, 18 + gap, base - 2);
  }

  drawPath(points, ...style) {
    this.painter.drawLine(points.map(this.toPixel), ...style);
  }

  // Returns the gate's opening as a closed line of pixels. An upright gate projects to a bar.
  getGateOutline({ position_m, yaw_rad, pitch_rad = 0, roll_rad = 0, size_m, height_m, shape }) {
    const halfWidth = Math.max((size_m * this.view.zoom) / 2, 6);
    const halfHeight = height_m ? (halfWidth * height_m) / size_m : halfWidth;
    const pitch = shape === "waypoint" ? Math.PI / 2 : pitch_rad;
    return (shape === "round" || shape === "waypoint" ? UNIT_CIRCLE : UNIT_SQUARE).map(([u, v]) => {
      const left = u * halfWidth * Math.cos(roll_rad) - v * halfHeight * Math.sin(roll_rad);
      const up = u * halfWidth * Math.sin(roll_rad) + v * halfHeight * Math.cos(roll_rad);
      return this.getOffsetPixel(position_m, yaw_rad, up * Math.sin(pitch), left);
    });
  }

  drawGate(gate, colour, width = 4) {
    const { position_m: position, yaw_rad: yaw } = gate;
    if (gate.shape === "waypoint")
      return this.painter.drawLine(this.getGateOutline(gate), colour, 1.5, [3, 4]);
    this.painter.drawLine(this.getGateOutline(gate), colour, width);
    if (width > 2)
      this.painter.fillPolygon(
        [
          [10, 0],
          [4, 4],
          [4, -4],
        ].map((tip) => this.getOffsetPixel(position, yaw, ...tip)),
        colour,
      );
  }

  // Gates at one position share a label.
  drawGates(gates, colour) {
    const labels = new Map();
    gates.forEach((gate, index) => {
      this.drawGate(gate, colour);
      const spot = gate.position_m
        .slice(0, 2)
        .map((value) => Math.round(2 * value))
        .join();
      if (!labels.has(spot)) labels.set(spot, { gate, numbers: [] });
      labels.get(spot).numbers.push(index + 1);
    });
    for (const { gate, numbers } of labels.values()) {
      const reach = Math.max((gate.size_m * this.view.zoom) / 2, 6) + 12;
      const text = numbers.slice(0, 3).join(", ") + (numbers.length > 3 ? "…" : "");
      const align = numbers.length < 2 ? "center" : Math.sin(gate.yaw_rad) > 0 ? "left" : "right";
      this.painter.drawText(
        text,
        ...this.getOffsetPixel(gate.position_m, gate.yaw_rad, 0, -reach),
        COLOURS.text,
        align,
      );
    }
  }

  drawPoles(poles) {
    for (const pole of poles)
      this.painter.fillCircle(
        this.toPixel(pole.top_m),
        Math.max(pole.radius_m * this.view.zoom, 3),
        COLOURS.dim,
      );
  }

  drawDrone(position, heading, colour) {
    this.painter.fillCircle(this.toPixel(position), 13, "#ffffff1c");
    this.painter.fillPolygon(
      [
        [10, 0],
        [-7, 7],
        [-3, 0],
        [-7, -7],
      ].map((tip) => this.getOffsetPixel(position, heading || 0, ...tip)),
      colour,
    );
  }
}

const MAX_TRAIL_POINTS = 1500;

function drawMap(canvas, { course, plan, truth, rows, flownCount, row }) {
  const painter = new Canvas2d(canvas);
  const stride = Math.ceil(rows.length / MAX_TRAIL_POINTS) || 1;
  const trail = rows.filter((_, index) => index % stride === 0);
  const position = ({ x, y }) => [x, y];
  const listed = truth ?? course?.gates ?? [];
  const points = [...listed.map((gate) => gate.position_m), ...trail.map(position)];
  if (!points.some(([x]) => isFiniteNumber(x))) {
    return painter.drawText(
      "This flight sends no course and no odometry",
      painter.width / 2,
      painter.height / 2,
      COLOURS.dim,
      "center",
      13,
    );
  }
  const mapView = new MapView(
    painter,
    MapView.fit(painter, points, clamp(painter.height / 7, 44, 70)),
  );
  mapView.drawGrid();
  mapView.drawPoles(course?.poles ?? []);
  mapView.drawPath(trail.slice(Math.floor(flownCount / stride)).map(position), "#ffffff22", 1.5);
  const flown = [...trail.slice(0, Math.ceil(flownCount / stride)), ...(row ? [row] : [])];
  const top = trail.reduce(
    (most, { speed }) => (isFiniteNumber(speed) ? Math.max(most, speed) : most),
    1,
  );
  drawTrail(mapView, flown, top);
  mapView.drawPath(plan?.plan_m ?? [], COLOURS.text, 1.5, [2, 5]);
  const mapped = plan?.gates ?? [];
  const shown = mapped.length ? mapped : listed;
  if (mapped.length) for (const gate of listed) mapView.drawGate(gate, `${COLOURS.dim}aa`, 2);
  const goal =
    row?.gate < listed.length * course?.laps ? listed[row.gate % listed.length].position_m : null;
  const gaps = goal
    ? shown.map((gate) => Math.hypot(...gate.position_m.map((value, axis) => value - goal[axis])))
    : [];
  mapView.drawGates(shown, COLOURS.accent);
  if (gaps.length) mapView.drawGate(shown[gaps.indexOf(Math.min(...gaps))] ?? shown[0], COLOURS.ok);
  if (isFiniteNumber(row?.x + row?.y)) mapView.drawDrone(position(row), row.heading, COLOURS.text);
  const keys = [
    [mapped.length, COLOURS.accent, "mapped"],
    [listed.length, mapped.length ? COLOURS.dim : COLOURS.accent, truth ? "true gates" : "priors"],
    [plan?.plan_m.length, COLOURS.text, "plan"],
  ];
  keys
    .filter(([present]) => present)
    .forEach(([, colour, text], index) => {
      painter.drawLine(
        [
          [12, 16 + 16 * index],
          [26, 16 + 16 * index],
        ],
        colour,
        2,
        text === "plan" ? [2, 5] : [],
      );
      painter.drawText(text, 33, 16 + 16 * index);
    });
  if (trail.some(({ speed }) => isFiniteNumber(speed))) drawSpeedKey(painter, top);
}

function drawTrail(mapView, rows, top) {
  const bands = SPEED_COLOURS.map(() => []);
  for (let index = 1; index < rows.length; index++) {
    const from = rows[index - 1];
    const to = rows[index];
    const band =
      bands[clamp(Math.floor((to.speed / top) * bands.length) || 0, 0, bands.length - 1)];
    band.push([from.x, from.y], [to.x, to.y], [NaN]);
  }
  bands.forEach((band, index) => mapView.drawPath(band, SPEED_COLOURS[index], 2.5));
}

function drawSpeedKey(painter, top) {
  const right = painter.width - 70;
  const y = painter.height - 16;
  SPEED_COLOURS.forEach((colour, index) =>
    painter.fillRect(right - 80 + 5 * index, y - 2, 5, 4, colour),
  );
  painter.drawText("0", right - 86, y, COLOURS.dim, "right");
  painter.drawText(`${top.toPrecision(top < 10 ? 2 : 3)} m/s`, right + 6, y);
}
