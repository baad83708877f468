// Lets a program wait for new input. Changes made while it is busy count as one, so it never falls behind.

export class Changes {
  #frame;
  #pending = false;
  #wake = () => {};

  /** `frame` is marked as busy from a change until the program has dealt with it. */
  constructor(frame) {
    this.#frame = frame;
  }

  notify() {
    this.#frame.ariaBusy = "true";
    this.#pending = true;
    this.#wake();
  }

  async next() {
    if (!this.#pending) {
      this.#frame.ariaBusy = "false";
      await new Promise((resolve) => (this.#wake = resolve));
    }
    this.#pending = false;
  }
}
