// The panels that only some flights have: scalars, extra images, the shadow and the link.

class ExtraPanels {
  #scalarCards = new Map();
  #imageCards = [];

  constructor(parts) {
    this.parts = parts;
  }

  reset() {
    for (const { card } of this.#scalarCards.values()) card.remove();
    this.#scalarCards.clear();
    this.drawImages([], []);
    this.renderStatus({});
  }

  #createCard(className) {
    const title = createElement("h2");
    const canvas = createElement("canvas", { role: "img" });
    const card = createElement(
      "div",
      { className: `card ${className}` },
      title,
      createElement("div", { className: "fill" }, canvas),
    );
    this.parts.extras.append(card);
    return { card, title, canvas };
  }

  // `samples` holds [time, {name: value}] pairs. Each scalar has its own chart and scale.
  drawScalars(samples, span, now, cursor) {
    const visible = samples.filter(([time]) => time >= span[0] && time <= span[1]);
    for (const name of new Set(visible.flatMap(([, values]) => Object.keys(values)))) {
      if (!this.#scalarCards.has(name) && this.#scalarCards.size < MAX_SCALARS)
        this.#scalarCards.set(name, this.#createCard("scalar"));
    }
    for (const [name, { title, canvas }] of this.#scalarCards) {
      const points = visible
        .filter(([, values]) => Object.hasOwn(values, name))
        .map(([time, values]) => [time, values[name] ?? NaN]);
      const current = points.findLast(([time]) => time <= now)?.[1];
      title.replaceChildren(
        name,
        createElement("span", {}, isFiniteNumber(current) ? Number(current.toPrecision(4)) : "–"),
      );
      canvas.ariaLabel = name;
      drawScalar(canvas, points, span, cursor);
    }
  }

  drawImages(labels, images) {
    while (this.#imageCards.length > labels.length) this.#imageCards.pop().card.remove();
    labels.forEach((label, index) => {
      const { title, canvas } = (this.#imageCards[index] ??= this.#createCard("extra-image"));
      setText(title, label);
      canvas.ariaLabel = label;
      if (images[index]) new Canvas2d(canvas).drawImage(images[index]);
    });
  }

  // Takes a live flight's status.
  renderStatus({ shadow, link }) {
    this.parts.shadowCard.hidden = !shadow;
    this.parts.link.hidden = !link;
    if (shadow) this.#renderShadow(shadow);
    if (link) this.#renderLink(link);
  }

  #renderShadow(shadow) {
    setText(
      this.parts.shadowTitle,
      `Shadow ${shadow.policy}: ${formatFixed(shadow.policy_ms.p50, 2)} ms`,
    );
    const rows = shadow.mean_difference?.map((mean, index) => [
      shadow.axes[index],
      formatFixed(mean, 3),
      formatFixed(shadow.max_difference[index], 3),
      shadow.units[index],
    ]);
    const placeholder = shadow.frames
      ? "No controls of the same kind to compare"
      : "Waiting for its first control";
    renderTable(
      this.parts.shadowTable,
      rows ? ["difference", "mean", "max", "unit"] : [],
      rows ?? [[placeholder]],
    );
  }

  #renderLink(link) {
    const figures = [
      `Link: ${link.transport}, ${link.encoding}`,
      isFiniteNumber(link.loss) && `loss ${(100 * link.loss).toFixed(1)}%`,
      `jitter ${formatFixed(link.jitter_ms, 2)} ms`,
      `${formatFixed(link.mbit_per_s, 1)} Mbit/s`,
    ];
    setText(this.parts.link, figures.filter(Boolean).join(" · "));
  }
}
