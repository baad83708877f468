// Installs the wheel as a user would, and runs pytest. The worker's name is the secret that the host asks for.
import { loadPyodide } from "./pyodide/pyodide.mjs";

/** Synchronous, so that it works wherever Python is. */
function post(path, body) {
  const request = new XMLHttpRequest();
  request.open("POST", `${self.name}/${path}`, false);
  request.responseType = "arraybuffer";
  request.send(body);
  return new Uint8Array(request.response);
}

const report = (event) => post("report", JSON.stringify(event));
globalThis.callHost = (request) => post("call", request);

const decoder = new TextDecoder();
let unsent = "";
let lastSent = 0;

/** Pytest prints a dot at a time. Lines go out at once, and dots now and then. */
function write(bytes) {
  unsent += decoder.decode(bytes, { stream: true });
  if (unsent.includes("\n") || performance.now() > lastSent + 1000) {
    report({ text: unsent });
    [unsent, lastSent] = ["", performance.now()];
  }
  return bytes.length;
}

function giveUp(error) {
  report({ text: `${unsent}\n${error.stack}\n${error.message}\n` });
  report({ status: 3 });
}

// After a fatal error in Pyodide, such as a stack overflow, runPythonAsync never settles.
addEventListener("unhandledrejection", ({ reason }) => reason?.pyodide_fatal_error && giveUp(reason));

try {
  const job = await (await fetch("job/job.json")).json();
  const pyodide = await loadPyodide({ packages: ["micropip", "pytest", "hypothesis"], env: { CI: job.ci } });
  pyodide.setStdout({ write });
  pyodide.setStderr({ write });
  pyodide.unpackArchive(await (await fetch("job/project.zip")).arrayBuffer(), "zip", { extractDir: "/project" });
  pyodide.FS.chdir("/project");
  pyodide.globals.set("wheel", new URL(`job/${job.wheel}`, location).href);
  pyodide.globals.set("arguments", pyodide.toPy(job.arguments));
  const status = await pyodide.runPythonAsync(`
    import micropip, pytest
    await micropip.install(wheel)
    int(pytest.main(["-p", "no:cacheprovider", "-p", "no:faulthandler", "--capture=sys", *arguments]))
  `);
  report({ status });
} catch (error) {
  giveUp(error);
}
