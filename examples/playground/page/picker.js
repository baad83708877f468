// The list of programs: the examples, each with the visitor's edits, and the earlier edits that have been set aside.

import { element } from "./dom.js";
import { Drafts, parseName } from "./drafts.js";
import { Editor } from "./editor.js";

const UNSAVED = "Your edits are not being saved: the browser's storage is full or blocked. Copy them before you leave.";

export class Picker {
  #examples;
  #controls;
  #editor;
  #drafts;
  #name;
  #remark = "";
  #failure = null;

  /** `examples` is a list of `{name, title, code}`. The URL's fragment names the one to show. */
  constructor(examples, { editor, ...controls }) {
    this.#examples = new Map(examples.map((example) => [example.name, example]));
    this.#controls = controls;
    this.#editor = new Editor(editor, () => this.#save());
    this.#drafts = new Drafts({
      changed: () => this.#follow(),
      conflicted: (copy) => (this.#remark = `Another tab's edit is kept in the list, as “${this.#label(copy)}”.`),
    });

    controls.select.addEventListener("change", () => this.#choose(controls.select.value));
    controls.reset.addEventListener("click", () => (this.#isCopy ? this.#delete() : this.#reset()));
    addEventListener("hashchange", () => this.#open(location.hash.slice(1)));
    addEventListener("beforeunload", (event) => {
      if (!this.#drafts.areSaved) event.preventDefault();
    });
    this.#open(location.hash.slice(1));
  }

  /** The example's name and the code in the editor. */
  get program() {
    return { name: this.#example.name, code: this.#editor.text };
  }

  /** Mark the `line` at which a program failed, whenever the editor shows that `code`. Null takes the mark away. */
  mark(failure) {
    this.#failure = failure;
    this.#showMark();
  }

  get #example() {
    return this.#examples.get(parseName(this.#name).example);
  }

  get #isCopy() {
    return !this.#examples.has(this.#name);
  }

  get #copies() {
    const drafts = this.#drafts;
    return drafts.copies.filter((name) => this.#examples.has(parseName(name).example) && drafts.get(name) !== null);
  }

  get #text() {
    return this.#drafts.get(this.#name) ?? this.#example.code;
  }

  #choose(name) {
    history.replaceState(null, "", `#${name}`);
    this.#open(name);
  }

  #open(name) {
    const examples = [...this.#examples.keys()];
    const known = [...examples, ...this.#copies];
    this.#name = [name, parseName(name).example].find((each) => known.includes(each)) ?? examples[0];
    this.#remark = "";
    this.#editor.open(this.#name, this.#text);
    this.#showMark();
    this.#render();
  }

  #follow() {
    if (this.#isCopy && !this.#copies.includes(this.#name)) return this.#choose(this.#example.name);
    this.#editor.follow(this.#text);
    this.#render();
  }

  #save() {
    const { text } = this.#editor;
    this.#drafts.set(this.#name, this.#isCopy || text !== this.#example.code ? text : null);
    this.#render();
  }

  #reset() {
    const copy = this.#drafts.setAside(this.#name, this.#editor.text);
    if (!copy && !confirm("The browser's storage cannot keep a copy of your edit. Discard it?")) return;
    this.#remark = copy ? `Your edit is kept in the list, as “${this.#label(copy)}”.` : "";
    this.#editor.replace(this.#example.code);
  }

  #delete() {
    if (!confirm(`Delete “${this.#label(this.#name)}” for good?`)) return;
    this.#drafts.set(this.#name, null);
    this.#choose(this.#example.name);
  }

  #showMark() {
    this.#editor.mark(this.#failure?.code === this.#editor.text ? this.#failure.line : null);
  }

  #label(name) {
    const { example, time } = parseName(name);
    const { title } = this.#examples.get(example);
    if (time) return `${title}, ${time.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" })}`;
    return this.#drafts.get(name) === null ? title : `${title} (edited)`;
  }

  #render() {
    const { select, reset, remark } = this.#controls;
    const options = (names) => [...names].map((name) => new Option(this.#label(name), name));
    const copies = options(this.#copies);
    select.replaceChildren(...options(this.#examples.keys()));
    if (copies.length) select.append(element("optgroup", { label: "Earlier edits" }, ...copies));
    select.value = this.#name;

    reset.textContent = this.#isCopy ? "Delete" : "Reset";
    reset.title = this.#isCopy ? "Delete this earlier edit" : "Put back the example's own code, and set your edit aside";
    reset.disabled = !this.#isCopy && this.#editor.text === this.#example.code;
    const text = this.#drafts.areSaved ? this.#remark : UNSAVED;
    if (remark.textContent !== text) remark.textContent = text; // or a screen reader would repeat it at each key
  }
}
