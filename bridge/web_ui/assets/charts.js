// Charts against time. `span` is [first, last] in seconds.

const STAGE_COLOURS = {
  send: "#6b7a94",
  uplink: "#4f8cff",
  queue: "#c792ff",
  decode: "#2fd0c8",
  policy: COLOURS.accent,
};
const AXIS_COLOURS = {
  throttle: COLOURS.accent,
  roll: COLOURS.plan,
  pitch: COLOURS.ok,
  yaw: COLOURS.shadow,
};
const getTotalMs = (row) => STAGES.reduce((sum, stage) => sum + row[stage], 0);

function getPercentile(values, fraction) {
  const ordered = Float64Array.from(values.filter(isFiniteNumber)).sort();
  return ordered[Math.min(Math.floor(fraction * ordered.length), ordered.length - 1)];
}

function drawAxes(painter, [first, last], ticks, left = 32) {
  const top = 6;
  const bottom = painter.height - 16;
  const low = ticks[0];
  const high = ticks.at(-1);
  const x = (time) => left + ((time - first) / (last - first)) * (painter.width - left);
  const y = (value) => bottom - ((clamp(value, low, high) - low) / (high - low)) * (bottom - top);
  for (const tick of ticks) {
    painter.fillRect(left, Math.round(y(tick)), painter.width, 1, COLOURS.border);
    painter.drawText(Number(tick.toPrecision(3)), left - 6, y(tick), COLOURS.dim, "right", 10);
  }
  const step = roundUpToStep(((last - first) * 60) / Math.max(painter.width, 60));
  for (
    let count = 0, time = Math.ceil(first / step) * step;
    count < 40 && x(time) < painter.width - 14;
    count++, time += step
  ) {
    painter.drawText(
      `${Number(time.toFixed(1))} s`,
      x(time),
      painter.height - 5,
      COLOURS.dim,
      "center",
      10,
    );
  }
  return { x, y, top, bottom, left };
}

// Each column of pixels shows its slowest frame. A budget far above the frames is not drawn.
function drawLatency(canvas, rows, span, budget, now) {
  const painter = new Canvas2d(canvas);
  const p99Ms = getPercentile(rows.map(getTotalMs), 0.99) || 1;
  const high = roundUpToStep(
    budget && budget < 12 * p99Ms
      ? Math.max(1.1 * budget, Math.min(p99Ms, 3 * budget))
      : 1.2 * p99Ms,
  );
  const axes = drawAxes(painter, span, [0, high / 2, high]);
  const slowest = new Map();
  for (const row of rows) {
    const column = Math.floor(axes.x(row.time));
    if (
      isFiniteNumber(getTotalMs(row)) &&
      !(getTotalMs(slowest.get(column) ?? row) > getTotalMs(row))
    )
      slowest.set(column, row);
  }
  const width = clamp(
    Math.ceil((axes.x(rows.at(-1)?.time) - axes.x(rows[0]?.time)) / rows.length) || 1,
    1,
    8,
  );
  for (const [column, row] of slowest) {
    let sum = 0;
    for (const stage of STAGES) {
      const from = axes.y(sum);
      const to = axes.y((sum += row[stage]));
      if (from - to > 0.05) painter.fillRect(column, to, width, from - to, STAGE_COLOURS[stage]);
    }
  }
  drawMisses(painter, rows, axes.x, 0, 5);
  if (budget && budget <= high) {
    painter.drawLine(
      [
        [axes.left, axes.y(budget)],
        [painter.width, axes.y(budget)],
      ],
      COLOURS.failsafe,
      1,
      [4, 4],
    );
    painter.drawText("budget", axes.left + 4, axes.y(budget) + 9, COLOURS.failsafe, "left", 10);
  }
  drawCursor(painter, axes, now);
}

function drawMisses(painter, rows, x, top, height) {
  for (const status of ["late", "failsafe"]) {
    for (const row of rows)
      if (STATUSES[row.status] === status)
        painter.fillRect(x(row.time) - 1, top, 2, height, COLOURS[status]);
  }
}

function drawControls(canvas, rows, span, now) {
  const painter = new Canvas2d(canvas);
  const axes = drawAxes(painter, span, [-1, 0, 1]);
  const answered = rows.filter((row) => isFiniteNumber(row.throttle));
  for (const [axis, colour] of Object.entries(AXIS_COLOURS)) {
    painter.drawLine(
      answered.map((row) => [axes.x(row.time), axes.y(row[axis])]),
      colour,
      1.25,
    );
  }
  drawCursor(painter, axes, now);
}

function drawCursor(painter, axes, now) {
  if (isFiniteNumber(now))
    painter.fillRect(axes.x(now) - 0.5, axes.top, 1, axes.bottom - axes.top, COLOURS.text);
}

// The timeline of a recording: speed, gate passes, missed deadlines and events.
function drawTimeline(canvas, rows, events, duration, now) {
  const painter = new Canvas2d(canvas);
  const x = (time) => (time / (duration || 1)) * painter.width;
  const stride = Math.ceil(rows.length / Math.max(painter.width, 1));
  const moving = rows.filter((row, index) => index % stride === 0 && isFiniteNumber(row.speed));
  const top = Math.max(1, ...moving.map((row) => row.speed));
  const floor = painter.height - 6;
  painter.fillRect(0, 0, painter.width, painter.height, "#ffffff0a", 4);
  painter.fillRect(0, 0, x(now), painter.height, `${COLOURS.accent}22`);
  const curve = moving.map((row) => [x(row.time), floor - (row.speed / top) * (floor - 8)]);
  if (curve.length)
    painter.fillPolygon(
      [[curve[0][0], floor], ...curve, [curve.at(-1)[0], floor]],
      `${COLOURS.plan}30`,
    );
  painter.drawLine(curve, COLOURS.plan);
  painter.fillRect(0, floor + 2, painter.width, 4, `${COLOURS.ok}66`);
  drawMisses(painter, rows, x, floor + 2, 4);
  rows.forEach((row, index) => {
    if (row.gate > rows[index - 1]?.gate)
      painter.fillRect(x(row.time), floor - 7, 1, 7, COLOURS.text);
  });
  for (const { time, kind } of events) {
    if (kind === "gate" || kind === "lap") continue;
    const colour = { swap: COLOURS.plan, notice: COLOURS.late }[kind] ?? COLOURS.text;
    painter.fillPolygon(
      [
        [x(time) - 4, 0],
        [x(time) + 4, 0],
        [x(time), 7],
      ],
      colour,
    );
  }
  painter.fillRect(clamp(x(now) - 1, 0, painter.width - 2), 0, 2, painter.height, COLOURS.accent);
}

function drawScalar(canvas, points, span, now) {
  const painter = new Canvas2d(canvas);
  const values = points.map(([, value]) => value).filter(isFiniteNumber);
  if (!values.length) return;
  const low = Math.min(...values);
  const high = Math.max(...values);
  const margin = high > low ? 0 : Math.abs(high) / 2 || 1;
  const axes = drawAxes(painter, span, [low - margin, high + margin], 48);
  painter.drawLine(
    points.map(([time, value]) => [axes.x(time), axes.y(value)]),
    COLOURS.plan,
    1.25,
  );
  drawCursor(painter, axes, now);
}
