// The camera image, overlaid with detections and stick positions.

function drawCamera(canvas, image, frameInfo, row) {
  const painter = new Canvas2d(canvas);
  if (image) {
    const { left, top, width, height } = painter.drawImage(image);
    const toCanvas = ([x, y]) => [
      left + (((x ?? NaN) + 0.5) * width) / frameInfo.width,
      top + (((y ?? NaN) + 0.5) * height) / frameInfo.height,
    ];
    for (const gate of frameInfo.seen)
      drawSeenGate(painter, gate.corners_px.map(toCanvas), gate.confidence);
  } else {
    painter.drawText(
      frameInfo ? "This frame has no image" : "No frame",
      painter.width / 2,
      painter.height / 2,
      COLOURS.dim,
      "center",
      13,
    );
  }
  if (!row) return;
  const status = STATUSES[row.status];
  const half = clamp(painter.height / 13, 20, 44);
  painter.fillRect(10, 10, 30 + 7 * status.length, 22, "#000a", 11);
  painter.fillCircle([22, 21], 4, COLOURS[status] ?? COLOURS.dim);
  painter.drawText(status, 31, 21.5, COLOURS.text, "left", 12);
  const [throttle, roll, pitch, yaw] = frameInfo?.shadow ?? [];
  drawStick(painter, -1, half, [row.yaw, row.throttle], [yaw, throttle]);
  drawStick(painter, 1, half, [row.roll, row.pitch], [roll, pitch]);
}

function drawSeenGate(painter, corners, confidence) {
  if (!corners.length) return;
  painter.fillPolygon(corners, `${COLOURS.ok}22`);
  painter.drawLine([...corners, corners[0]], COLOURS.ok, 2);
  for (const corner of corners) painter.fillCircle(corner, 3, COLOURS.ok);
  const x = Math.min(...corners.map(([x]) => x));
  const y = Math.min(...corners.map(([, y]) => y));
  painter.fillRect(x - 1, y - 21, 36, 16, "#000b", 4);
  painter.drawText(formatFixed(confidence, 2), x + 17, y - 12.5, COLOURS.ok, "center");
}

function drawStick(painter, side, half, active, shadow) {
  const x = painter.width / 2 + side * (half + 6);
  const y = painter.height - half - 12;
  const reach = half - 6;
  painter.fillRect(x - half, y - half, 2 * half, 2 * half, "#0009", 8);
  painter.drawLine(
    [[x - reach, y], [x + reach, y], [NaN], [x, y - reach], [x, y + reach]],
    "#fff4",
  );
  for (const [[horizontal, vertical], colour] of [
    [shadow, COLOURS.shadow],
    [active, COLOURS.accent],
  ]) {
    if (!isFiniteNumber(horizontal + vertical)) continue;
    const knob = [x + horizontal * reach, y - vertical * reach];
    painter.drawLine([[x, y], knob], colour, 2);
    painter.fillCircle(knob, 5, colour);
  }
}
