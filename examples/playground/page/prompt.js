// The box in which a visitor answers `input()` and `getpass()`.

export class Prompt {
  #form;
  #input;
  #output;
  /** A list of `{isSecret, resolve}`, since several tasks may ask at once. */
  #questions = [];

  constructor(form, output) {
    this.#form = form;
    this.#input = form.querySelector("input");
    this.#output = output;
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#answer(`${this.#input.value}\n`);
    };
    this.#input.onkeydown = (event) => {
      if (!event.ctrlKey || event.key !== "d" || this.#input.value) return;
      event.preventDefault();
      this.#answer("");
    };
  }

  /** Promises a line with its newline, or "" for the end of the input. */
  readLine(isSecret) {
    return new Promise((resolve) => {
      if (this.#questions.push({ isSecret, resolve }) === 1) this.#show();
    });
  }

  close() {
    this.#questions = [];
    this.#show();
  }

  #answer(line) {
    const { isSecret, resolve } = this.#questions.shift();
    this.#output.write("stdin", isSecret || !line ? "\n" : line);
    resolve(line);
    this.#show();
  }

  #show() {
    const [question] = this.#questions;
    this.#form.hidden = this.#input.disabled = !question; // a hidden field keeps the focus for a moment
    this.#input.value = "";
    this.#input.type = question?.isSecret ? "password" : "text";
    if (question) this.#input.focus();
  }
}
