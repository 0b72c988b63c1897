// A holeshot client for a browser, with the watchdog and reconnection of docs/protocol.md.
import { decode, encode } from "./msgpack.js";

const HOLD_S = 0.05;
const REPLY_TIMEOUT_S = 1;
const CENTRED_STICKS = { kind: "sticks", values: [0, 0, 0, 0] };
const getTimeS = () => performance.now() / 1000;

export class Client {
  #socket;
  #isConnected = false;
  #isClosed = false;
  #frameCount = 0;
  #pendingFrames = new Map(); // frames without a reply, by id
  #unanswered = []; // frames sent and not yet answered
  #lastOk = { receivedS: -Infinity };
  #pingedS = 0;
  #nextGate;

  // `url` is the ws:// or wss:// one that `holeshot serve` printed. `onReply` gets each control.
  constructor(url, hello, onReply) {
    this.url = new URL("/fly" + new URL(url).search, url);
    this.hello = { resumable: true, ...hello };
    this.onReply = onReply;
    this.notice = "connecting";
    this.#connect();
  }

  // `image` is an ImageData. The frame is dropped if the send window is full.
  send(image) {
    const id = ++this.#frameCount;
    const captureTimeS = getTimeS();
    const budgetS = this.#isConnected ? this.hello.budget_s : 0;
    this.#pendingFrames.set(id, { captureTimeS, timer: setTimeout(() => this.#expireFrame(id), 1000 * budgetS) });
    if (!this.#isConnected) return;
    const { fps = 60 } = this.hello;
    if (captureTimeS - this.#unanswered[0]?.captureTimeS > budgetS + REPLY_TIMEOUT_S) {
      return this.#handleDisconnect("no reply within 1 s of a deadline");
    }
    if (this.#socket.bufferedAmount || this.#unanswered.length > 1 + budgetS * fps) return;
    if (captureTimeS - this.#pingedS > 1) this.#sendPing();
    const { width, height, data } = image;
    const times = { captured_s: captureTimeS, sent_s: captureTimeS, next_gate: this.#nextGate };
    this.#sendMessage({ type: "frame", id, width, height, encoding: "rgba", ...times }, data);
    this.#unanswered.push({ id, captureTimeS });
  }

  close() {
    if (this.#isConnected && this.hello.resume_token) this.#sendMessage({ type: "goodbye" });
    this.#isClosed = true;
    this.#handleDisconnect("closed");
  }

  #connect() {
    if (this.#isClosed) return;
    const socket = (this.#socket = new WebSocket(this.url));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#sendPing();
    socket.onclose = () => this.#handleDisconnect(`no bridge at ${this.url.host} accepts this page's origin`);
    socket.onmessage = ({ data }) => {
      this.#handleMessage(decode(new DataView(data, 8, new DataView(data).getUint32(0, true))));
    };
  }

  #handleDisconnect(cause) {
    this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
    this.#socket.close();
    this.#isConnected = false;
    this.#unanswered = [];
    this.notice = cause;
    setTimeout(() => this.#connect(), 500);
  }

  #sendPing() {
    this.#sendMessage({ type: "ping", sent_s: (this.#pingedS = getTimeS()) });
  }

  #sendMessage(header, payload = []) {
    const packed = encode(header);
    const bytes = new Uint8Array(8 + packed.length + payload.length);
    const lengths = new DataView(bytes.buffer);
    lengths.setUint32(0, packed.length, true);
    lengths.setUint32(4, payload.length, true);
    bytes.set(packed, 8);
    bytes.set(payload, 8 + packed.length);
    this.#socket.send(bytes);
  }

  #handleMessage(message) {
    if (message.type === "pong" && !this.#isConnected) {
      this.#sendMessage({ type: "hello", ...this.hello, round_trip_s: getTimeS() - message.sent_s });
    } else if (message.type === "welcome") {
      const { policy, budget_s, resume_token } = message;
      Object.assign(this.hello, { policy, budget_s, resume_token, airborne: true }); // for a reconnect
      this.#isConnected = true;
      this.notice = "";
    } else if (message.type === "reply") {
      this.#unanswered = this.#unanswered.filter(({ id }) => id > message.frame_id);
      this.hello.policy = message.policy;
      this.#nextGate = message.next_gate ?? this.#nextGate;
      const frame = this.#popFrame(message.frame_id);
      if (frame) this.#deliverReply(message, frame.captureTimeS);
    } else if (message.type === "notice") {
      this.notice = message.text;
    } else if (message.type === "error") {
      this.#handleDisconnect(message.cause);
    }
  }

  // Removes this frame and older ones. Returns undefined if it already has a reply.
  #popFrame(frameId) {
    const frame = this.#pendingFrames.get(frameId);
    for (const [id, { timer }] of this.#pendingFrames) {
      if (id > frameId) break;
      clearTimeout(timer);
      this.#pendingFrames.delete(id);
    }
    return frame;
  }

  #expireFrame(id) {
    const cause = this.notice || "no reply came from the bridge in time";
    this.#deliverReply({ frame_id: id, status: "late", cause }, this.#popFrame(id).captureTimeS);
  }

  #deliverReply(reply, captureTimeS) {
    const latency_s = getTimeS() - captureTimeS;
    if (reply.status === "ok" && latency_s <= this.hello.budget_s) {
      this.#lastOk = { control: reply.control, receivedS: getTimeS() };
      return this.onReply({ ...reply, latency_s });
    }
    if (reply.status === "failsafe") this.#lastOk.receivedS = -Infinity;
    this.onReply({ ...reply, ...this.#getFallback(), latency_s });
  }

  // A `late` control is applied for one frame period, which must end within HOLD_S of the last `ok`.
  #getFallback() {
    const { fps = 60, controls = ["sticks"], vehicle = {} } = this.hello;
    const remainingS = this.#lastOk.receivedS + HOLD_S - getTimeS();
    if (remainingS <= 1 / fps) {
      const hover = { kind: "rates", values: [9.81 / (vehicle.max_thrust_mps2 ?? 32.4), 0, 0, 0] };
      return { status: "failsafe", control: controls.includes("sticks") ? CENTRED_STICKS : hover };
    }
    const { kind, values } = this.#lastOk.control;
    const firstRateIndex = kind === "rates" ? 1 : 3;
    const decay = (value, index) => (index < firstRateIndex ? value : (value * remainingS) / HOLD_S);
    return { status: "late", control: { kind, values: values.map(decay) } };
  }
}
