// The code editor. Its colours are the style sheet's variables, so it follows the light and dark schemes.

import { closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab, isolateHistory } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { bracketMatching, HighlightStyle, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorState, StateEffect, StateField, Transaction } from "@codemirror/state";
import { Decoration, EditorView, highlightActiveLineGutter, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const highlighting = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--keyword)" },
  { tag: tags.string, color: "var(--string)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--number)" },
  { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
  { tag: [tags.function(tags.definition(tags.variableName)), tags.className], color: "var(--definition)" },
]);

const theme = EditorView.theme({
  "&": { height: "100%", fontSize: "0.8125rem" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--monospace)", lineHeight: "1.5" },
  ".cm-content": { padding: "0.75rem 0", caretColor: "var(--text)" },
  ".cm-gutters": { border: "none", background: "var(--panel)", color: "var(--muted)" },
  ".cm-lineNumbers .cm-gutterElement": { padding: "0 0.5rem 0 0.75rem" },
  ".cm-activeLineGutter": { background: "none" },
  "&.cm-focused .cm-activeLineGutter": { background: "var(--tint)", color: "var(--accent)" },
  ".cm-line.failed": { background: "var(--bad-tint)", boxShadow: "inset 3px 0 var(--bad)" },
});

const setMark = StateEffect.define();

/** The mark on the line that failed, which lasts until the next edit. */
const mark = StateField.define({
  create: () => Decoration.none,
  update: (old, { effects, docChanged }) =>
    effects.find((effect) => effect.is(setMark))?.value ?? (docChanged ? Decoration.none : old),
  provide: (field) => EditorView.decorations.from(field),
});

/** One change that turns `old` into `text`, and spares what they start and end with. */
function difference(old, text) {
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  return { from: start, to: old.length - end, insert: text.slice(start, text.length - end) };
}

export class Editor {
  #view;
  #extensions;
  #name;
  #states = new Map();

  constructor(parent, onChange) {
    this.#view = new EditorView({ parent });
    this.#extensions = [
      python(),
      indentUnit.of("    "),
      indentOnInput(),
      bracketMatching(),
      closeBrackets(),
      history(),
      lineNumbers(),
      highlightActiveLineGutter(),
      syntaxHighlighting(highlighting),
      theme,
      mark,
      keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap, indentWithTab]),
      EditorView.contentAttributes.of({ "aria-label": "Python code" }),
      EditorView.updateListener.of(({ transactions }) => {
        if (transactions.some((each) => each.docChanged && !each.annotation(Transaction.remote))) onChange();
      }),
    ];
  }

  get text() {
    return this.#view.state.doc.toString();
  }

  /** Show the document `name`, which now reads `text`. Each keeps its own cursor and undo history. */
  open(name, text) {
    this.#states.set(this.#name, this.#view.state);
    this.#name = name;
    this.#view.setState(this.#states.get(name) ?? EditorState.create({ doc: text, extensions: this.#extensions }));
    this.follow(text);
    this.#view.dispatch({ scrollIntoView: true });
  }

  /** Take over what another tab has made of the text. That is no edit of this tab's, so Undo leaves it alone. */
  follow(text) {
    if (text === this.text) return;
    const annotations = [Transaction.remote.of(true), Transaction.addToHistory.of(false)];
    this.#view.dispatch({ changes: difference(this.text, text), annotations });
  }

  /** Mark the line with that number as failed, or none. */
  mark(number) {
    const view = this.#view;
    if (!number) return view.dispatch({ effects: setMark.of(Decoration.none) });
    const { from } = view.state.doc.line(Math.min(number, view.state.doc.lines));
    view.dispatch({ effects: setMark.of(Decoration.set(Decoration.line({ class: "failed" }).range(from))) });
    // CodeMirror's own scrolling would move the page too, and on a narrow screen take the error out of sight.
    const { top, bottom } = view.lineBlockAt(from);
    const { scrollTop, clientHeight } = view.scrollDOM;
    const isInSight = top >= scrollTop && bottom + view.documentPadding.top <= scrollTop + clientHeight;
    if (!isInSight) view.scrollDOM.scrollTop = top - clientHeight / 2;
  }

  /** Replace all the text, as one step that can be undone. */
  replace(text) {
    const changes = { from: 0, to: this.#view.state.doc.length, insert: text };
    this.#view.dispatch({ changes, annotations: isolateHistory.of("full") });
    this.#view.focus();
  }
}
