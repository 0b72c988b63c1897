// The editor's form for the selected gate, path point or start.

class EditorForm {
  constructor(form, editor) {
    this.inputs = form.elements;
    this.editor = editor;
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      if (target.type === "number" && !isFiniteNumber(target.valueAsNumber)) return;
      this.#apply(target.name, target.valueAsNumber ?? target.value);
      editor.commit();
    };
  }

  #apply(name, value) {
    const { draft, selected } = this.editor;
    const axis = ["x", "y", "z"].indexOf(name);
    const [width, height] = [selected.size].flat();
    const update = (changes) => updateItem(draft, selected, changes);
    if (draft.path) selected[axis] = value;
    else if (axis >= 0) update({ position: selected.position.with(axis, value) });
    else if (name === "width") update({ size: height ? [value, height] : value });
    else if (name === "height") update({ size: value === width ? width : [width, value] });
    else if (name === "shape") update({ shape: value, size: width });
    else update({ [name]: value });
  }

  // A field without a value does not apply to `item`, and is hidden.
  render(item) {
    const [x, y, z] = item.position ?? item;
    const values = { x, y, z, yaw_deg: item.yaw_deg };
    if (item.id) {
      const { shape = "square", pitch_deg = 0, roll_deg = 0 } = item;
      const [width, height = width] = [item.size].flat();
      Object.assign(values, { shape, width });
      if (shape !== "waypoint") values.pitch_deg = pitch_deg;
      if (shape === "square") Object.assign(values, { height, roll_deg });
    }
    for (const input of this.inputs) {
      if (!input.name) continue;
      const value = values[input.name];
      input.parentElement.hidden = value === undefined;
      if (input === document.activeElement && item === this.renderedItem) continue;
      input.value = isFiniteNumber(value) ? Number(value.toFixed(4)) : (value ?? "");
    }
    this.renderedItem = item;
  }
}
