// The page's handle on the worker that runs Python: starting it, running programs, and stopping them.

/** How long a program has to reach an `await` and be cancelled, before its worker is replaced. */
const GRACE_MILLISECONDS = 1500;

export class Interpreter {
  #site;
  #listener;
  #worker = null;
  #ready = false;
  #running = false;
  #waiting = null;
  #deadline = null;

  /**
   * `listener` has the methods `loading(text)`, `ready(backends)`, `broken(reason)`, `started(program)`,
   * `printed(transcript)`, `called(call)`, `ended(outcome)` and `restarted(reason)`.
   */
  constructor(site, listener) {
    this.#site = site;
    this.#listener = listener;
    this.#start();
  }

  /** Run `{name, code, backend}` as soon as Python is free, stopping the program that runs now. */
  run(program) {
    this.stop();
    this.#waiting = program;
    if (!this.#worker) this.#start();
    this.#runWaiting();
  }

  stop() {
    this.#waiting = null;
    if (!this.#running || this.#deadline) return;
    this.#worker.postMessage({ type: "cancel" });
    // Interrupting a busy loop takes shared memory, which takes headers that a static host does not send.
    this.#deadline = setTimeout(() => this.#restart("stopped", "Python was restarted."), GRACE_MILLISECONDS);
  }

  get busy() {
    return this.#running || this.#waiting !== null;
  }

  #start() {
    const worker = new Worker("worker.js", { type: "module" });
    this.#worker = worker;
    worker.onmessage = ({ data }) => this.#receive(data);
    worker.onerror = (event) => this.#fail(event.message ?? "worker.js could not be loaded.");
    worker.postMessage({ type: "start", ...this.#site });
  }

  #receive(message) {
    switch (message.type) {
      case "loading":
        return this.#listener.loading(message.text);
      case "ready":
        this.#ready = true;
        this.#listener.ready(message.backends);
        return this.#runWaiting();
      case "batch":
        this.#listener.printed(message.transcript);
        return message.calls.forEach((call) => this.#answer(call));
      case "ended":
        this.#end(message.outcome);
        return this.#runWaiting();
      case "failed":
        return this.#fail(message.reason);
    }
  }

  async #answer(call) {
    const worker = this.#worker;
    const value = await this.#listener.called(call);
    const transferred = typeof value === "object" ? [value] : [];
    if (call.question) worker.postMessage({ type: "answer", question: call.question, value }, transferred);
  }

  #runWaiting() {
    if (!this.#ready || this.#running || !this.#waiting) return;
    const program = this.#waiting;
    this.#worker.postMessage({ type: "run", ...program });
    this.#waiting = null;
    this.#running = true;
    this.#listener.started(program);
  }

  #end(outcome) {
    clearTimeout(this.#deadline);
    this.#deadline = null;
    this.#running = false;
    this.#listener.ended(outcome);
  }

  #fail(reason) {
    if (this.#ready) return this.#restart("failed", `Python crashed, and was restarted: ${reason}`);
    this.#discardWorker();
    this.#waiting = null;
    this.#listener.broken(reason);
  }

  #restart(outcome, reason) {
    this.#discardWorker();
    this.#listener.restarted(reason);
    this.#end(outcome);
    this.#start();
  }

  #discardWorker() {
    this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker.terminate();
    this.#worker = null;
    this.#ready = false;
  }
}
