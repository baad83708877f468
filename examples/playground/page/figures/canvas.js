// A canvas that the worker draws on directly.

import { element } from "../dom.js";

/** Up to this width a picture is shown as sharp squares, since its elements are what one wants to see. */
const COARSE_WIDTH = 64;

export class Canvas {
  #canvas = element("canvas", { width: 0, height: 0, role: "img", ariaLabel: "A picture drawn by the program" });

  constructor(frame) {
    const canvas = this.#canvas;
    frame.append(canvas);
    new ResizeObserver(() => canvas.classList.toggle("coarse", canvas.width <= COARSE_WIDTH)).observe(canvas);
  }

  control() {
    return this.#canvas.transferControlToOffscreen();
  }
}
