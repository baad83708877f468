// Edited programs by name, in the browser's storage, which all tabs share. No tab overwrites text that it has not seen.

const PREFIX = "tensorweft-playground:";

/** A copy is named "example@time", after its example and the time at which it was set aside. */
export function parseName(name) {
  const [example, time] = name.split("@");
  return { example, time: time && new Date(Number(time)) };
}

export class Drafts {
  /** What storage held when this tab last looked. */
  #stored = new Map();
  /** What storage has refused. Null stands for a removal. */
  #unsaved = new Map();
  #listener;

  /** `listener` has the methods `changed()`, for another tab's edit, and `conflicted(copy)`. */
  constructor(listener) {
    this.#listener = listener;
    attempt(() => {
      for (const [key, text] of Object.entries(localStorage)) this.#note(key, text);
    });
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(PREFIX) || this.#unsaved.has(key.slice(PREFIX.length))) return;
      this.#note(key, localStorage.getItem(key)); // the event's own value may be out of date
      listener.changed();
    });
  }

  get copies() {
    return [...this.#stored.keys()].filter((name) => parseName(name).time).sort();
  }

  get areSaved() {
    return [...this.#unsaved.values()].every((text) => text === null);
  }

  /** The text, or null if there is no such draft. */
  get(name) {
    return this.#unsaved.has(name) ? this.#unsaved.get(name) : (this.#stored.get(name) ?? null);
  }

  /** Null removes the draft. What storage has refused before is tried again. */
  set(name, text) {
    this.#unsaved.set(name, text);
    for (const [each, unsaved] of this.#unsaved) {
      if (attempt(() => this.#save(each, unsaved))) this.#unsaved.delete(each);
    }
  }

  /** Store `text` as a copy for the example of `name`, and give the copy's name, or null if storage refuses. */
  setAside(name, text) {
    const { example } = parseName(name);
    const isTwin = (each) => parseName(each).example === example && localStorage.getItem(PREFIX + each) === text;
    let copy = null;
    attempt(() => {
      const chosen = this.copies.find(isTwin) ?? `${example}@${Date.now()}`;
      this.#write(chosen, text);
      copy = chosen;
    });
    return copy;
  }

  #save(name, text) {
    // A tab that was frozen, or in the back-forward cache, has missed the events.
    const theirs = localStorage.getItem(PREFIX + name);
    if (![null, text, this.#stored.get(name)].includes(theirs)) {
      const copy = this.setAside(name, theirs);
      if (!copy) throw new Error("There is no room for both edits.");
      this.#listener.conflicted(copy);
    }
    this.#write(name, text);
  }

  #write(name, text) {
    if (text === null) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, text);
    this.#note(PREFIX + name, text);
  }

  #note(key, text) {
    if (!key.startsWith(PREFIX)) return;
    if (text === null) this.#stored.delete(key.slice(PREFIX.length));
    else this.#stored.set(key.slice(PREFIX.length), text);
  }
}

/** Whether `action` worked. Storage throws when it is full or switched off. */
function attempt(action) {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}
