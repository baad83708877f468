// A chooser of image files, which starts with a sample. The files stay in the browser.

import { element } from "../dom.js";
import { Changes } from "./changes.js";

export class Pictures {
  #changes;
  #problem = element("p", { role: "alert" });
  #longestSide;
  #picture;

  constructor(frame, sample, longestSide) {
    const input = element("input", { type: "file", accept: "image/*", ariaLabel: "Picture file" });
    input.onchange = () => input.files.length && this.#open(input.files[0].name, input.files[0]);
    frame.append(input, this.#problem);
    this.#changes = new Changes(frame);
    this.#longestSide = longestSide;
    this.#open(sample, fetch(`data/${sample}`).then((response) => response.blob()));
  }

  async next() {
    await this.#changes.next();
    const { width, height } = this.#picture;
    const scale = Math.min(1, this.#longestSide / Math.max(width, height));
    const [resizeWidth, resizeHeight] = [width, height].map((side) => Math.max(1, Math.round(side * scale)));
    return createImageBitmap(this.#picture, { resizeWidth, resizeHeight, resizeQuality: "high" });
  }

  async #open(name, file) {
    try {
      this.#picture = await createImageBitmap(await file);
      this.#problem.textContent = "";
      this.#changes.notify();
    } catch {
      this.#problem.textContent = `${name} could not be read as a picture.`;
    }
  }
}
