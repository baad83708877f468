// Sentence embeddings for a web app, computed by tensorweft in a worker:
//
//   import { embed } from "./web/embed.js";
//   const [a, b] = await embed(["A cat sleeps.", "A kitten naps."]);

const DEFAULTS = {
  model: "https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/",
  pyodide: "https://cdn.jsdelivr.net/pyodide/v314.0.8/full/",
  tokenizers: "https://cdn.jsdelivr.net/npm/@huggingface/tokenizers@0.2.0/dist/tokenizers.min.mjs",
  wheel: new URL("tensorweft-0.1.0-py3-none-any.whl", import.meta.url),
  network: new URL("../networks/bert.py", import.meta.url),
};

export class Embedder {
  #worker = new Worker(new URL("embed.worker.js", import.meta.url), { type: "module" });
  #waiting = new Map();
  #count = 0;
  #closed = null;

  /**
   * Starts loading at once. `urls` replace those of DEFAULTS. `backend` is "webgpu" or "cpu", and by default the best.
   * `onProgress(bytes, total)` follows the weights' download. `token` is an access token for a gated model, and
   * `timeout` the seconds for which its host may send nothing. `startTimeout` is the seconds that Pyodide, and each
   * of the other URLs, may take to load.
   */
  constructor({ backend, onProgress, token, timeout, startTimeout = 120, ...urls } = {}) {
    this.#worker.onerror = ({ message }) => this.close(message ?? "embed.worker.js could not be loaded.");
    this.#worker.onmessage = ({ data: { id, result, error, progress } }) => {
      if (progress) return onProgress?.(...progress);
      const { resolve, reject } = this.#waiting.get(id);
      this.#waiting.delete(id);
      error === undefined ? resolve(result) : reject(new Error(error));
    };
    const absolute = Object.entries({ ...DEFAULTS, ...urls }).map(([key, url]) => [key, new URL(url, location).href]);
    /** Promises the description of the device, once the model is on it. */
    this.ready = this.#ask("start", { backend, token, timeout, startTimeout, ...Object.fromEntries(absolute) });
    this.ready.catch((error) => this.close(error.message));
  }

  /** Promises a unit vector, as a Float32Array, for each text, so that a dot product is a cosine. */
  async embed(texts) {
    if (!Array.isArray(texts) || !Array.from(texts).every((text) => typeof text === "string")) {
      throw new TypeError("embed: texts must be an array of strings. Put a single text in brackets.");
    }
    await this.ready;
    return texts.length ? this.#ask("embed", texts) : [];
  }

  /** Ends the worker, which frees the model. Open and later calls are rejected. */
  close(reason = "The embedder was closed.") {
    this.#closed ??= new Error(reason);
    this.#worker.terminate();
    this.#waiting.forEach(({ reject }) => reject(this.#closed));
    this.#waiting.clear();
  }

  #ask(method, argument) {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw this.#closed;
      this.#waiting.set(++this.#count, { resolve, reject });
      this.#worker.postMessage({ id: this.#count, method, argument });
    });
  }
}

let shared;

/** Embed with one shared Embedder. The first call creates it, with `options`; if that fails, the next call retries. */
export function embed(texts, options) {
  if (!shared) (shared = new Embedder(options)).ready.catch(() => (shared = undefined));
  return shared.embed(texts);
}
