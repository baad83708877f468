// The arguments are a folder with Pyodide, the project's, and pytest's own.
import { pathToFileURL } from "node:url";
import { create, globals } from "webgpu";

const [distribution, project, ...options] = process.argv.slice(2);
Object.assign(globalThis, globals);
navigator.gpu = create(["enable-dawn-features=allow_unsafe_apis"]);

const { loadPyodide } = await import(pathToFileURL(`${distribution}/pyodide.mjs`));
const pyodide = await loadPyodide({ packages: ["numpy", "pytest", "hypothesis"], env: { CI: "true" } });
pyodide.mountNodeFS("/project", project);
pyodide.FS.chdir("/project");
pyodide.globals.set("options", pyodide.toPy(options));
process.exit(await pyodide.runPythonAsync(`
  import pytest, sys
  sys.dont_write_bytecode = True
  int(pytest.main(["-p", "no:cacheprovider", "-p", "no:faulthandler", "--capture=sys", *options]))
`));
