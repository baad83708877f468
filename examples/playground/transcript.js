// The end of a program's printed output. The worker and the page both hold text in one, so neither grows without limit.

const MOST_CHARACTERS = 50_000;
const MOST_PIECES = 1_000;

export class Transcript {
  /** A list of `{stream, text}`, in which neighbours differ in stream. */
  pieces = [];
  truncated = false;
  #length = 0;

  add(stream, text) {
    const last = this.pieces.at(-1);
    if (last?.stream === stream) last.text += text;
    else this.pieces.push({ stream, text });
    this.#length += text.length;

    if (this.#length <= MOST_CHARACTERS && this.pieces.length <= MOST_PIECES) return;
    // Cutting well below the limit spares a flood a copy of the text for every line.
    this.truncated = true;
    while (this.#length > MOST_CHARACTERS * 0.8 || this.pieces.length > MOST_PIECES * 0.8) {
      const first = this.pieces[0];
      const excess = this.#length - MOST_CHARACTERS * 0.8;
      const cut = excess > 0 ? Math.min(excess, first.text.length) : first.text.length;
      first.text = first.text.slice(cut);
      this.#length -= cut;
      if (!first.text) this.pieces.shift();
    }
  }
}
