// A line of text to edit and send.

import { element } from "../dom.js";
import { Changes } from "./changes.js";

export class Text {
  #changes;
  #sent;

  constructor(frame, sample) {
    const input = element("input", { type: "text", value: sample, ariaLabel: frame.textContent });
    const form = element("form", {}, input, element("button", {}, "Send"));
    const send = () => {
      this.#sent = input.value;
      this.#changes.notify();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      send();
    };
    frame.append(form);
    this.#changes = new Changes(frame);
    send();
  }

  async next() {
    await this.#changes.next();
    return this.#sent;
  }
}
