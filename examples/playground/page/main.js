// Connects the controls to the interpreter.

import { Figures } from "./figures/index.js";
import { Header } from "./header.js";
import { Interpreter } from "./interpreter.js";
import { Output } from "./output.js";
import { Picker } from "./picker.js";
import { Prompt } from "./prompt.js";

const OUTCOMES = { finished: "Finished", failed: "Failed", stopped: "Stopped" };

const SLOW_SECONDS = 20;

const BENCHMARK = {
  name: "benchmark",
  backend: "webgpu",
  code: `import asyncio, _page
from tensorweft.measuring import table

stream = "stdout"
for line in table.lines():
    if line.startswith(" "):  # the headings
        stream = "table"
    _page.print(stream, line + "\\n")
    await asyncio.sleep(0)  # here Stop can end it
`,
};

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));

let slowTimer;

function showStatus(state, text) {
  clearTimeout(slowTimer);
  if (state === "loading") slowTimer = setTimeout(showSlowness, 1000 * SLOW_SECONDS);
  page.status.dataset.state = state;
  page.status.textContent = text;
}

function showNotice(text) {
  page.notice.textContent = text;
  page.notice.hidden = !text;
}

/** Pyodide tells no progress, so a stalled host looks like a slow one, and loading goes on. */
function showSlowness() {
  const remedy = "On a slow connection, wait. Otherwise check the connection and reload the page.";
  showNotice(`After ${SLOW_SECONDS} s the playground is still loading from ${location.host}. ${remedy}`);
}

function showFailure(reason) {
  showStatus("broken", "Could not start");
  showNotice(`The playground could not start. ${reason}`);
}

/** On a narrow screen they lie below the editor, and a phone's keyboard would cover them. */
function showResults() {
  if (matchMedia("(pointer: coarse)").matches) document.activeElement.blur();
  page.results.scrollIntoView({ block: "nearest" });
}

async function main() {
  if (location.protocol === "file:") throw new Error("Serve this folder over HTTP: `python -m http.server` will do.");
  showStatus("loading", "Loading…");
  const response = await fetch("site.json");
  if (!response.ok) throw new Error(`The request for site.json gave status ${response.status}.`);
  const { examples, ...site } = await response.json();

  const header = new Header({ select: page.backend, adapter: page.adapter, bench: page.bench });
  const picker = new Picker(examples, {
    select: page.example,
    reset: page.reset,
    remark: page.remark,
    editor: page.editor,
  });
  const output = new Output(page.output, page.copy);
  const prompt = new Prompt(page.prompt, output);
  const figures = new Figures(page.figures);
  let lastProgram;

  /** The worker's calls that are not for a figure. */
  const services = {
    readLine: (isSecret) => prompt.readLine(isSecret),
    markLine: (line) => picker.mark({ code: lastProgram.code, line }),
    showBackend: (name) => header.showRunning(name),
  };

  const interpreter = new Interpreter(site, {
    loading: (text) => showStatus("loading", text),
    ready(backends) {
      const { reason } = backends.webgpu;
      header.offer(backends);
      showNotice(reason ? `Running on the CPU, because ${reason}` : "");
      showStatus("ready", "Ready");
    },
    broken(reason) {
      showFailure(`${reason} Press Run to try again.`);
      page.stop.disabled = true;
    },
    started(program) {
      lastProgram = program;
      picker.mark(null);
      output.clear();
      figures.clear();
      showStatus("running", "Running…");
    },
    printed: (transcript) => output.extend(transcript),
    called: (call) => (call.figure ? figures.call(call) : services[call.method](...call.values)),
    restarted: (reason) => output.write("note", `\n${reason}\n`),
    ended(outcome) {
      closeInputs();
      header.showRunning(null);
      output.render();
      showStatus(outcome, OUTCOMES[outcome]);
      page.stop.disabled = !interpreter.busy;
    },
  });

  function closeInputs() {
    prompt.close();
    figures.disable();
  }

  function stop() {
    interpreter.stop();
    closeInputs();
    page.stop.disabled = true;
    if (interpreter.busy) showStatus("stopping", "Stopping…");
  }

  function run(program = picker.program) {
    stop();
    interpreter.run({ backend: header.chosen, ...program });
    page.stop.disabled = false;
    showResults();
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
  page.figures.addEventListener("submit", showResults);
  addEventListener("keydown", runOnShortcut, { capture: true });
  page.run.disabled = false;
}

main().catch((error) => showFailure(error.message));
