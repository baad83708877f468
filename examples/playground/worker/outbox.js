// Sends a program's output and its calls on figures to the page, at a rate that the page can take.
//
// No timer fires while Python computes, so everything goes at once while an allowance lasts. A flood spends the
// allowance, and then travels in batches.

import { Transcript } from "../transcript.js";

const MOST_AT_ONCE = 1000;
const MILLISECONDS_PER_MESSAGE = 20;
/** A message costs one more for each this many characters. */
const CHARACTERS_PER_MESSAGE = 10_000;

export class Outbox {
  #transcript = new Transcript();
  #calls = [];
  #allowance = MOST_AT_ONCE;
  #counted = performance.now();
  #timer = null;

  print(stream, text) {
    this.#transcript.add(stream, text);
    this.#sendSoon();
  }

  call(call) {
    this.#calls.push(call);
    this.#sendSoon();
  }

  flush() {
    const characters = this.#transcript.pieces.reduce((sum, { text }) => sum + text.length, 0);
    this.#allowance -= 1 + characters / CHARACTERS_PER_MESSAGE;
    postMessage({ type: "batch", transcript: this.#transcript, calls: this.#calls });
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#transcript = new Transcript();
    this.#calls = [];
  }

  #sendSoon() {
    const now = performance.now();
    this.#allowance = Math.min(MOST_AT_ONCE, this.#allowance + (now - this.#counted) / MILLISECONDS_PER_MESSAGE);
    this.#counted = now;
    if (this.#allowance >= 1) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), MILLISECONDS_PER_MESSAGE);
  }
}
