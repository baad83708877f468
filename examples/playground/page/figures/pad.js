// A pad to draw on with a mouse, a pen or a finger, in white on black.

import { element } from "../dom.js";
import { Changes } from "./changes.js";

const SIZE = 192;
const PEN_WIDTH = 18;

export class Pad {
  #canvas = element("canvas", { width: SIZE, height: SIZE, role: "img", ariaLabel: "Drawing pad" });
  #context = this.#canvas.getContext("2d");
  #changes;
  #pens = new Map();

  constructor(frame) {
    const canvas = this.#canvas;
    this.#changes = new Changes(frame);
    frame.append(canvas, element("button", { onclick: () => this.#clear() }, "Clear"));
    Object.assign(this.#context, { strokeStyle: "white", lineWidth: PEN_WIDTH, lineCap: "round" });
    this.#clear();

    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#drawTo(event);
    };
    canvas.onpointermove = (event) => {
      if (this.#pens.has(event.pointerId)) this.#drawTo(event);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#pens.delete(event.pointerId);
  }

  async next() {
    await this.#changes.next();
    return createImageBitmap(this.#canvas);
  }

  #clear() {
    this.#context.fillRect(0, 0, SIZE, SIZE);
    this.#changes.notify();
  }

  #drawTo({ pointerId, clientX, clientY }) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    const [x, y] = [((clientX - left) / width) * SIZE, ((clientY - top) / height) * SIZE];
    this.#context.beginPath();
    // Some browsers draw no dot for a line of no length.
    this.#context.moveTo(...(this.#pens.get(pointerId) ?? [x - 0.01, y]));
    this.#context.lineTo(x, y);
    this.#context.stroke();
    this.#pens.set(pointerId, [x, y]);
    this.#changes.notify();
  }
}
