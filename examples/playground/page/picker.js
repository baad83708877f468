// The example picker. Edits to each example are kept, across switches and reloads, until Reset.

import { Editor } from "./editor.js";

export class Picker {
  #examples;
  #select;
  #reset;
  #editor;
  #unsaved = new Set();

  /** `examples` is a list of `{name, title, code}`. The URL's fragment names the one to show. */
  constructor(examples, { select, reset, editor }) {
    this.#examples = examples;
    this.#select = select;
    this.#reset = reset;
    this.#editor = new Editor(editor, () => this.#save());
    select.append(...examples.map(({ name }) => new Option("", name)));
    for (const example of examples) this.#label(example, draft(example) !== example.code);

    select.addEventListener("change", () => {
      history.replaceState(null, "", `#${select.value}`);
      this.#open();
    });
    reset.addEventListener("click", () => this.#editor.replace(this.#current.code));
    addEventListener("hashchange", () => this.#open());
    addEventListener("beforeunload", (event) => {
      if (this.#unsaved.size) event.preventDefault();
    });
    this.#open();
  }

  /** The name and the code in the editor. */
  get program() {
    return { name: this.#current.name, code: this.#editor.text };
  }

  get #current() {
    return this.#examples[this.#select.selectedIndex];
  }

  #open() {
    this.#select.selectedIndex = Math.max(0, this.#examples.findIndex(({ name }) => location.hash === `#${name}`));
    this.#editor.open(this.#current.name, draft(this.#current));
    this.#reset.disabled = this.#editor.text === this.#current.code;
  }

  #save() {
    const example = this.#current;
    const edited = this.#editor.text !== example.code;
    this.#label(example, edited);
    this.#reset.disabled = !edited;
    this.#unsaved.delete(example);
    try {
      if (edited) localStorage.setItem(storageKey(example), this.#editor.text);
      else localStorage.removeItem(storageKey(example));
    } catch {
      // Storage is full or switched off, so the browser should ask before the page closes.
      if (edited) this.#unsaved.add(example);
    }
  }

  #label(example, edited) {
    this.#select.options[this.#examples.indexOf(example)].text = example.title + (edited ? " (edited)" : "");
  }
}

function storageKey(example) {
  return `tensorweft-playground:${example.name}`;
}

function draft(example) {
  try {
    return localStorage.getItem(storageKey(example)) ?? example.code;
  } catch {
    return example.code;
  }
}
