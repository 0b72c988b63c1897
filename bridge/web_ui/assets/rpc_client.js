// The WebSocket to the bridge. Each request gets one response: its id, JSON and optional JPEGs.

const CONTACT_TIMEOUT_MS = 1200;
const SOCKET_TIMEOUT_MS = 10_000;
const RECONNECT_DELAY_MS = 500;

class RpcClient {
  #socket;
  #pending = new Map();
  #lastId = 0;
  isConnected = false;
  hasContact = null; // false also while an open socket is silent; null before the first attempt
  onContactChange = () => {};

  connect() {
    const scheme = location.protocol === "https:" ? "wss" : "ws";
    const socket = new WebSocket(`${scheme}://${location.host}/page${location.search}`);
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      this.isConnected = true;
      this.#setContact(true);
    };
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onclose = () => this.#reconnect();
    this.#socket = socket;
  }

  #reconnect() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.isConnected = false;
    for (const { reject } of this.#pending.values())
      reject(new Error("the connection to the bridge was lost"));
    this.#pending.clear();
    this.#setContact(false);
    setTimeout(() => this.connect(), RECONNECT_DELAY_MS);
  }

  #setContact(hasContact) {
    if (hasContact === this.hasContact) return;
    this.hasContact = hasContact;
    this.onContactChange();
  }

  request(method, fields = {}) {
    return new Promise((resolve, reject) => {
      if (!this.isConnected) throw new Error("the bridge is not connected");
      this.#pending.set(++this.#lastId, { resolve, reject });
      this.#socket.send(JSON.stringify({ id: this.#lastId, method, ...fields }));
    });
  }

  // Like `request`, but a slow response counts as a loss of contact.
  async requestAsHeartbeat(method) {
    const timers = [
      setTimeout(() => this.#setContact(false), CONTACT_TIMEOUT_MS),
      setTimeout(() => this.#reconnect(), SOCKET_TIMEOUT_MS),
    ];
    try {
      return await this.request(method);
    } finally {
      timers.forEach(clearTimeout);
      this.#setContact(this.isConnected);
    }
  }

  async #receive(data) {
    const view = new DataView(data);
    const id = view.getUint32(0, true);
    let offset = 8 + view.getUint32(4, true);
    const { resolve, reject } = this.#pending.get(id);
    this.#pending.delete(id);
    const response = JSON.parse(new TextDecoder().decode(data.slice(8, offset)));
    if (response.error) return reject(new Error(response.error));
    response.images = await Promise.all(
      (response.jpeg_sizes ?? []).map((size) => {
        const jpeg = new Blob([data.slice(offset, (offset += size))], { type: "image/jpeg" });
        return createImageBitmap(jpeg).catch(() => null);
      }),
    );
    resolve(response);
  }
}

const rpc = new RpcClient();
const parseRow = (values) =>
  Object.fromEntries(COLUMNS.map((name, index) => [name, values[index] ?? NaN]));
