// Connects the controls to the interpreter.

import { Figures } from "./figures/index.js";
import { Interpreter } from "./interpreter.js";
import { Output } from "./output.js";
import { Picker } from "./picker.js";

const OUTCOMES = { finished: "Finished", failed: "Failed", stopped: "Stopped" };

const BENCHMARK = {
  name: "benchmark",
  code: `import asyncio
from tensorweft.measuring import table

for line in table.lines():
    print(line)
    await asyncio.sleep(0)  # here Stop can end it
`,
};

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));

function showStatus(state, text) {
  page.status.dataset.state = state;
  page.status.textContent = text;
}

function showNotice(text) {
  page.notice.textContent = text;
  page.notice.hidden = !text;
}

function showFailure(reason) {
  showStatus("broken", "Could not start");
  showNotice(`The playground could not start. ${reason}`);
}

/** `backends` gives each backend's `description`, or the `reason` why it is missing. */
function showBackends(backends) {
  const { reason } = backends.webgpu;
  for (const option of page.backend.options) option.disabled = "reason" in backends[option.value];
  if (reason) page.backend.value = "cpu";
  showNotice(reason ? `Running on the CPU. ${reason}` : "");
  page.backend.disabled = false;
  page.bench.disabled = Boolean(reason);
  page.backend.onchange = () => (page.adapter.textContent = backends[page.backend.value].description);
  page.backend.onchange();
}

async function main() {
  if (location.protocol === "file:") throw new Error("Serve this folder over HTTP: `python -m http.server` will do.");
  const response = await fetch("site.json");
  if (!response.ok) throw new Error(`The request for site.json gave status ${response.status}.`);
  const { examples, ...site } = await response.json();

  const picker = new Picker(examples, { select: page.example, reset: page.reset, editor: page.editor });
  const output = new Output(page.output);
  const figures = new Figures(page.figures);
  const interpreter = new Interpreter(site, {
    loading: (text) => showStatus("loading", text),
    ready(backends) {
      showBackends(backends);
      showStatus("ready", "Ready");
    },
    broken(reason) {
      showFailure(`${reason} Press Run to try again.`);
      page.stop.disabled = true;
    },
    started() {
      output.clear();
      figures.clear();
      showStatus("running", "Running…");
    },
    printed: (transcript) => output.extend(transcript),
    called: (call) => figures.call(call),
    restarted: (reason) => output.write("note", `\n${reason}\n`),
    ended(outcome) {
      output.render();
      showStatus(outcome, OUTCOMES[outcome]);
      page.stop.disabled = !interpreter.busy;
    },
  });

  function stop() {
    interpreter.stop();
    page.stop.disabled = true;
    if (interpreter.busy) showStatus("stopping", "Stopping…");
  }

  function run(program = picker.program) {
    stop();
    // Until Python has looked for an adapter, the selector's value means nothing.
    interpreter.run({ ...program, backend: page.backend.disabled ? null : page.backend.value });
    page.stop.disabled = false;
    page.status.scrollIntoView({ block: "nearest" });
  }

  function runOnShortcut(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.stopPropagation(); // the editor would insert a line
    if (!event.repeat) run();
  }

  page.run.addEventListener("click", () => run());
  page.bench.addEventListener("click", () => run(BENCHMARK));
  page.stop.addEventListener("click", stop);
  addEventListener("keydown", runOnShortcut, { capture: true });
  page.run.disabled = false;
}

main().catch((error) => showFailure(error.message));
