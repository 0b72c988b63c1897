// A draft is the content of a track's TOML. Each gate entry also has an `id`, which the entries of
// a gate that is flown several times share.

const SKETCH_SPACING_M = 12;
const NEW_GATE_SPACING_M = 5;

const createGateDraft = () => ({
  name: "my-track",
  start: { position: [-6, -4, 1.2], yaw_deg: 0 },
  gates: [],
});
const createPathDraft = () => ({ name: "my-track", path: [] });
const getSequence = (draft) => draft.path ?? draft.gates;
const listItems = (draft) => draft.path ?? [draft.start, ...draft.gates];
const listPasses = (draft, item) =>
  item.id ? draft.gates.filter(({ id }) => id === item.id) : [item];
const snapToGrid = (metres) => Math.round(10 * metres) / 10;
const toRadians = (degrees = 0) => (degrees * Math.PI) / 180;
const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const getBearingDeg = (from, to) =>
  Math.round((Math.atan2(to[1] - from[1], to[0] - from[0]) * 36) / Math.PI) * 5;

// In a file, entries at one position are passes through one gate.
function assignGateIds({ gates = [] }) {
  for (const gate of gates)
    gate.id ??= 1 + gates.findIndex(({ position }) => `${position}` === `${gate.position}`);
}

// Converts a gate entry to the protocol's Gate.
function toProtocolGate({ position, yaw_deg, pitch_deg, roll_deg, size, shape }) {
  const [width, height] = [size].flat();
  return {
    position_m: position,
    yaw_rad: toRadians(yaw_deg),
    pitch_rad: toRadians(pitch_deg),
    roll_rad: toRadians(roll_deg),
    size_m: width,
    height_m: height,
    shape,
  };
}

// Applies `changes` to every pass through `item`, keeping the direction of each.
function updateItem(draft, item, changes) {
  const previousYawDeg = item.yaw_deg;
  const rotationDeg = (changes.yaw_deg ?? previousYawDeg) - previousYawDeg;
  for (const pass of listPasses(draft, item)) {
    const isReversed = Math.cos(toRadians(pass.yaw_deg - previousYawDeg)) < 0;
    Object.assign(pass, structuredClone(changes), { yaw_deg: pass.yaw_deg + rotationDeg });
    for (const key of ["pitch_deg", "roll_deg"])
      if (isReversed && key in changes) pass[key] = -pass[key];
  }
}

function moveItem(draft, item, [x, y]) {
  const position = [snapToGrid(x), snapToGrid(y)];
  if (draft.path) Object.assign(item, position);
  else updateItem(draft, item, { position: [...position, item.position[2]] });
}

// Adds a point or a gate. A gate copies the previous one's shape, and faces away from it.
function insertItem(draft, [x, y], index = getSequence(draft).length) {
  let item = [snapToGrid(x), snapToGrid(y)];
  if (!draft.path) {
    const previous = draft.gates[index - 1];
    item = {
      size: 1.5,
      ...structuredClone(previous),
      id: 1 + Math.max(0, ...draft.gates.map(({ id }) => id)),
      position: [...item, previous?.position[2] ?? 1.5],
      yaw_deg: getBearingDeg((previous ?? draft.start).position, item),
    };
  }
  getSequence(draft).splice(index, 0, item);
  return item;
}

// Returns a free position for an item inserted at `index`, for users without a pointer.
function suggestPosition(draft, index) {
  const sequence = getSequence(draft);
  const previous = sequence[index - 1] ?? draft.start;
  if (!previous) return [0, -20];
  const [x, y] = previous.position ?? previous;
  const next = sequence[index]?.position ?? sequence[index];
  if (next) return [(x + next[0]) / 2, (y + next[1]) / 2];
  const heading = draft.path ? (index * Math.PI) / 5 - Math.PI / 10 : toRadians(previous.yaw_deg);
  const spacingM = draft.path ? SKETCH_SPACING_M : NEW_GATE_SPACING_M;
  return [x + spacingM * Math.cos(heading), y + spacingM * Math.sin(heading)];
}

// Samples a stroke at even spacing, and drops an end that overlaps its start.
function sampleStroke(stroke) {
  const points = [stroke[0]];
  for (const point of stroke)
    if (getDistance(point, points.at(-1)) >= SKETCH_SPACING_M) points.push(point);
  const overlapIndex = points.findIndex(
    (point, index) =>
      index > 2 &&
      index >= points.length - 4 &&
      getDistance(point, points[0]) < 0.7 * SKETCH_SPACING_M,
  );
  return (overlapIndex < 0 ? points : points.slice(0, overlapIndex)).map((point) =>
    point.map(snapToGrid),
  );
}
