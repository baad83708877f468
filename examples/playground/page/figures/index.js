// The figures that a program adds through the `playground` module. Each kind is a class that fills a <figure>.

import { element } from "../dom.js";
import { Bars } from "./bars.js";
import { Canvas } from "./canvas.js";
import { Pad } from "./pad.js";
import { Pictures } from "./pictures.js";
import { Plot } from "./plot.js";
import { Text } from "./text.js";

const KINDS = { bars: Bars, canvas: Canvas, pad: Pad, pictures: Pictures, plot: Plot, text: Text };

export class Figures {
  #container;
  #figures = new Map();

  constructor(container) {
    this.#container = container;
  }

  clear() {
    this.#figures.clear();
    this.#container.replaceChildren();
  }

  /** For when no program listens any more. */
  disable() {
    for (const frame of this.#container.children) {
      frame.ariaBusy = null;
      frame.classList.add("ended");
      for (const control of frame.querySelectorAll("input, button")) control.disabled = true;
    }
  }

  /** Create the figure numbered `figure`, or call a method of it. */
  call({ figure, method, values }) {
    if (method !== "create") return this.#figures.get(figure)?.[method](...values);
    const [kind, title, ...options] = values;
    const frame = element("figure", { className: kind }, element("figcaption", {}, title));
    this.#container.append(frame);
    this.#figures.set(figure, new KINDS[kind](frame, ...options));
    frame.scrollIntoView({ block: "nearest" });
  }
}
