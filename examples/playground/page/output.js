// The pane of printed output.

import { Transcript } from "../transcript.js";
import { element, oncePerFrame } from "./dom.js";

const COPIED_MILLISECONDS = 2000;

export class Output {
  #pane;
  #copyButton;
  #transcript = new Transcript();
  #following = true;
  #refresh = oncePerFrame(() => this.render());

  constructor(pane, copyButton) {
    this.#pane = pane;
    this.#copyButton = copyButton;
    copyButton.onclick = () => this.#copy();
    pane.onscroll = () => (this.#following = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40);
    new ResizeObserver(() => this.#follow()).observe(pane); // a new figure takes some of its room
  }

  clear() {
    this.#transcript = new Transcript();
    this.#following = true;
    this.render();
  }

  /** `stream` is "stdin", "stdout", "stderr", "table" for lines that must not wrap, or "note" for our own remarks. */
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
    this.#copyButton.disabled = !shown.length;
    this.#follow();
  }

  #follow() {
    if (this.#following) this.#pane.scrollTop = this.#pane.scrollHeight;
  }

  async #copy() {
    const button = this.#copyButton;
    try {
      await navigator.clipboard.writeText(this.#pane.textContent);
      button.textContent = "Copied";
    } catch {
      // An insecure page has no clipboard, and a browser may refuse it. The visitor can still copy a selection.
      getSelection().selectAllChildren(this.#pane);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
  }
}
