// Shared colours, and a 2-D canvas wrapper that handles devicePixelRatio.

const COLOURS = Object.fromEntries(
  ["card", "border", "text", "dim", "accent", "plan", "ok", "late", "failsafe"].map((name) => [
    name,
    getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim(),
  ]),
);
COLOURS.shadow = "#c792ff";
const FONT = getComputedStyle(document.body).fontFamily;
const SPEED_COLOURS = Array.from({ length: 16 }, (_, n) => `hsl(${225 - 15 * n} 90% 60%)`);

class Canvas2d {
  constructor(canvas) {
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    const size = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    this.context = canvas.getContext("2d");
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.clearRect(0, 0, this.width, this.height);
    this.context.lineJoin = this.context.lineCap = "round";
  }

  // A point that is not finite breaks the line.
  #trace(points) {
    let joined = false;
    this.context.beginPath();
    for (const [x, y] of points) {
      const drawn = isFiniteNumber(x + y);
      if (drawn) this.context[joined ? "lineTo" : "moveTo"](x, y);
      joined = drawn;
    }
  }

  drawLine(points, colour, width = 1, dashes = []) {
    this.#trace(points);
    Object.assign(this.context, { strokeStyle: colour, lineWidth: width });
    this.context.setLineDash(dashes);
    this.context.stroke();
  }

  fillPolygon(points, colour) {
    this.#trace(points);
    this.context.fillStyle = colour;
    this.context.fill();
  }

  fillRect(x, y, width, height, colour, radius = 0) {
    this.context.fillStyle = colour;
    if (!radius) return this.context.fillRect(x, y, width, height);
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, radius);
    this.context.fill();
  }

  fillCircle([x, y], radius, colour) {
    this.fillRect(x - radius, y - radius, 2 * radius, 2 * radius, colour, radius);
  }

  drawText(text, x, y, colour = COLOURS.dim, align = "left", size = 11) {
    Object.assign(this.context, {
      fillStyle: colour,
      textAlign: align,
      textBaseline: "middle",
      font: `${size}px ${FONT}`,
    });
    this.context.fillText(text, x, y);
  }

  // Draws `bitmap` centred and scaled to fit. Returns its rectangle.
  drawImage(bitmap) {
    const zoom = Math.min(this.width / bitmap.width, this.height / bitmap.height);
    const width = bitmap.width * zoom;
    const height = bitmap.height * zoom;
    const left = (this.width - width) / 2;
    const top = (this.height - height) / 2;
    this.context.drawImage(bitmap, left, top, width, height);
    return { left, top, width, height };
  }
}

// Returns the smallest of 1, 2, 5, 10, 20, ... that is at least `value`.
function roundUpToStep(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * ([1, 2, 5].find((step) => decade * step >= value) ?? 10);
}
