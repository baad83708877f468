"""Build the playground, a static site, into ``build/playground``, and serve it."""

import argparse
import contextlib
import json
import re
import shutil
import subprocess
import threading
from importlib import resources
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from tools import BUILD, ROOT
from tools.web import browsers, packages, readme_script, server

SOURCE = ROOT / "examples" / "playground"
HUB = "https://huggingface.co"


def build(site: Path, hub: str = HUB) -> Path:
    """Write everything that the playground loads into the folder `site`, except the models, which come from `hub`."""
    shutil.rmtree(site, ignore_errors=True)
    shutil.copytree(packages.pyodide(), site / "pyodide", ignore=shutil.ignore_patterns(".*"))
    for name in ("index.html", "style.css"):
        shutil.copyfile(SOURCE / "page" / name, site / name)
    bundled = _bundle(site)
    _export_data(site / "data")
    contents = {"wheel": packages.build_wheel(site).name, "hub": hub, "examples": _examples()}
    (site / "site.json").write_text(json.dumps(contents), encoding="utf-8")
    (site / "licenses.txt").write_text(_licenses(bundled), encoding="utf-8")
    return site


def _bundle(site: Path) -> list[Path]:
    """Write main.js and worker.js, and give the folders of the npm packages that went into them."""
    esbuild = packages.node_modules(SOURCE) / "esbuild" / "bin" / "esbuild"
    report = site.resolve() / "bundle.json"
    entries = ["main=page/main.js", "worker=worker/worker.js"]
    options = ["--bundle", "--minify", "--target=es2022", "--loader:.py=text", "--log-level=warning"]
    outputs = [f"--outdir={site.resolve()}", f"--metafile={report}"]
    subprocess.run([browsers.find("node"), esbuild, *entries, *options, *outputs], cwd=SOURCE, check=True)
    inputs = json.loads(report.read_text(encoding="utf-8"))["inputs"]
    report.unlink()
    return sorted({SOURCE / found[0] for each in inputs if (found := re.match(r".*node_modules/(@.+?/)?.+?/", each))})


def _examples() -> list[dict[str, str]]:
    """The README's first script, then those that examples/index.json lists."""
    folder = SOURCE / "examples"
    titles = json.loads((folder / "index.json").read_text(encoding="utf-8"))
    return [
        {"name": "readme", "title": "Fit a linear model", "code": readme_script()},
        *(
            {"name": name, "title": title, "code": (folder / f"{name}.py").read_text(encoding="utf-8")}
            for name, title in titles.items()
        ),
    ]


def _export_data(folder: Path) -> None:
    folder.mkdir()
    digits = load_digits()
    np.savez_compressed(folder / "digits.npz", images=digits.data.astype("uint8"), labels=digits.target.astype("uint8"))
    (folder / "china.jpg").write_bytes(resources.files("sklearn.datasets.images").joinpath("china.jpg").read_bytes())


def _licenses(bundled: list[Path]) -> str:
    files = {"Credits": SOURCE / "credits.txt", "tensorweft": ROOT / "LICENSE"}
    for package in bundled:
        files[package.relative_to(SOURCE / "node_modules").as_posix()] = next(package.glob("LICENSE*"))
    return "\n\n".join(
        f"{name}\n{'=' * len(name)}\n\n{file.read_text(encoding='utf-8')}" for name, file in files.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site.playground", description=__doc__)
    parser.add_argument("--build-only", action="store_true", help="build the site, to copy to a static host")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    parser.add_argument("--hub", default=HUB, help="the URL that models come from; default: %(default)s")
    arguments = parser.parse_args()

    print("Building the playground...", flush=True)
    site = build(BUILD / "playground", arguments.hub)
    print(f"Built {site}, which any static host can serve.", flush=True)
    if arguments.build_only:
        return
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        try:
            url = stack.enter_context(server.serve({"/": site}, arguments.port))
        except (OSError, OverflowError) as error:
            parser.exit(1, f"Cannot serve on port {arguments.port} ({error}). Choose another with --port.\n")
        print(f"The playground is at {url} (Ctrl-C stops it)", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
