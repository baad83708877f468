// The choice of backend, and the name of the one in use.

export class Header {
  #controls;
  #backends = null;
  #running = null;

  constructor(controls) {
    this.#controls = controls;
    controls.select.onchange = () => this.#render();
  }

  /** The backend for the next run, or null until Python has looked for an adapter. */
  get chosen() {
    return this.#backends && this.#controls.select.value;
  }

  /** `backends` gives each backend's `description`, or the `reason` why it is missing. */
  offer(backends) {
    const { select, bench } = this.#controls;
    this.#backends = backends;
    for (const option of select.options) option.disabled = "reason" in backends[option.value];
    select.disabled = false;
    bench.disabled = "reason" in backends.webgpu;
    if (bench.disabled) select.value = "cpu";
    this.#render();
  }

  /** `backend` is the one that the program is using, or null once that has ended. */
  showRunning(backend) {
    this.#running = backend;
    this.#render();
  }

  #render() {
    const { chosen } = this;
    const used = this.#running ?? chosen;
    const description = this.#backends[used]?.description ?? "a plugin's device";
    this.#controls.adapter.textContent =
      used === chosen ? description : `Running on ${used}: ${description}. The next run starts on ${chosen}.`;
  }
}
