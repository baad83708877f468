// Labelled bars for shares between 0 and 1, with the largest in bold.

import { element, oncePerFrame } from "../dom.js";

export class Bars {
  #rows;
  #shares = [];
  #refresh = oncePerFrame(() => this.#render());

  constructor(frame, labels) {
    const cells = (label) => [element("span", {}, label), element("span", { className: "bar" }), element("span")];
    this.#rows = labels.map((label) => element("div", { className: "row" }, ...cells(label)));
    frame.append(...this.#rows);
  }

  show(shares) {
    this.#shares = shares;
    this.#refresh();
  }

  #render() {
    const largest = Math.max(...this.#shares);
    this.#rows.forEach((row, index) => {
      const share = this.#shares[index];
      const percentage = `${Math.round(share * 100)}%`;
      row.style.setProperty("--share", percentage);
      row.lastChild.textContent = percentage;
      row.classList.toggle("best", share > 0 && share === largest);
    });
  }
}
