// The pane of printed output.

import { Transcript } from "../transcript.js";
import { element, oncePerFrame } from "./dom.js";

export class Output {
  #pane;
  #transcript = new Transcript();
  #refresh = oncePerFrame(() => this.render());

  constructor(pane) {
    this.#pane = pane;
  }

  clear() {
    this.#transcript = new Transcript();
    this.render();
  }

  /** `stream` is "stdout", "stderr", or "note" for the playground's own remarks. */
  write(stream, text) {
    this.#transcript.add(stream, text);
    this.#refresh();
  }

  /** Add the contents of the worker's `Transcript`. */
  extend({ pieces, truncated }) {
    if (truncated) this.#transcript = Object.assign(new Transcript(), { truncated });
    for (const { stream, text } of pieces) this.write(stream, text);
  }

  render() {
    const pane = this.#pane;
    const following = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
    const { pieces, truncated } = this.#transcript;
    const shown = truncated ? [{ stream: "note", text: "Earlier output was dropped.\n" }, ...pieces] : pieces;
    // Text that is there already stays in place, so that it can be selected while more arrives.
    shown.forEach(({ stream, text }, index) => {
      const span = pane.children[index] ?? pane.appendChild(element("span", {}, ""));
      const node = span.firstChild;
      span.className = stream;
      if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
      else node.data = text;
    });
    while (pane.children.length > shown.length) pane.lastChild.remove();
    if (following) pane.scrollTop = pane.scrollHeight;
  }
}
