// The subset of msgpack that holeshot's wire protocol uses.

export function encode(value, bytes = []) {
  const writeTagged = (tag, size, set, number) => {
    const view = new DataView(new ArrayBuffer(size));
    view[set](0, number);
    bytes.push(tag, ...new Uint8Array(view.buffer));
  };
  if (typeof value === "boolean") {
    bytes.push(value ? 0xc3 : 0xc2);
  } else if (typeof value === "number") {
    writeTagged(0xcb, 8, "setFloat64", value);
  } else if (typeof value === "string") {
    const text = new TextEncoder().encode(value);
    writeTagged(0xda, 2, "setUint16", text.length);
    bytes.push(...text);
  } else if (Array.isArray(value)) {
    writeTagged(0xdc, 2, "setUint16", value.length);
    for (const item of value) encode(item, bytes);
  } else {
    const entries = Object.entries(value).filter(([, item]) => item != null);
    writeTagged(0xde, 2, "setUint16", entries.length);
    for (const item of entries.flat()) encode(item, bytes);
  }
  return bytes;
}

const NUMBER_TYPES =
  "Float32 Float64 Uint8 Uint16 Uint32 BigUint64 Int8 Int16 Int32 BigInt64".split(" ");

export function decode(view) {
  let offset = 0;
  const number = (kind) => {
    const value = Number(view[`get${kind}`](offset));
    offset += kind.match(/\d+/)[0] / 8;
    return value;
  };
  const size = (step) => number(`Uint${8 << step}`);
  const readBytes = (count) =>
    new Uint8Array(view.buffer, view.byteOffset + (offset += count) - count, count);
  const text = (count) => new TextDecoder().decode(readBytes(count));
  const readList = (count) => Array.from({ length: count }, readValue);
  const map = (count) =>
    Object.fromEntries(Array.from({ length: count }, () => [readValue(), readValue()]));
  function readValue() {
    const tag = number("Uint8");
    if (tag < 0x80 || tag >= 0xe0) return (tag << 24) >> 24;
    if (tag < 0x90) return map(tag & 15);
    if (tag < 0xa0) return readList(tag & 15);
    if (tag < 0xc0) return text(tag & 31);
    if (tag < 0xc4) return tag < 0xc2 ? null : tag === 0xc3;
    if (tag < 0xc7) return readBytes(size(tag - 0xc4));
    if (tag < 0xca) return readBytes(size(tag - 0xc7) + 1);
    if (tag < 0xd4) return number(NUMBER_TYPES[tag - 0xca]);
    if (tag < 0xd9) return readBytes((1 << (tag - 0xd4)) + 1);
    if (tag < 0xdc) return text(size(tag - 0xd9));
    return (tag < 0xde ? readList : map)(size(1 + (tag & 1)));
  }
  return readValue();
}
