"""examples/web/embed.js, used as a web app would."""

import re

import numpy as np
import pytest
from embed import MODEL

from tests.models.test_embed import TEXTS, check_vectors, reference
from tests.pages.faulty_hub import TOKEN
from tools import ROOT
from tools.site import playground
from tools.web import packages
from tools.web.server import serve


@pytest.fixture(scope="module")
def page(chromium, wheel, running_hub, offer):
    """It has the module's exports and `options` as globals."""
    offer(MODEL)
    (wheel.parent / "index.html").write_text("<!doctype html>")
    folders = {
        "/": wheel.parent,
        "/examples/": ROOT / "examples",
        "/npm/": packages.node_modules(playground.SOURCE),
        "/pyodide/": packages.pyodide(),
    }
    options = {
        "backend": "webgpu",
        "model": f"{running_hub.url}{MODEL}/resolve/main",
        "token": TOKEN,
        "pyodide": "pyodide/",
        "tokenizers": "npm/@huggingface/tokenizers/dist/tokenizers.min.mjs",
        "wheel": wheel.name,
    }
    with serve(folders) as url, chromium.new_context() as context:
        page = context.new_page()
        page.goto(url)
        script = (
            "async (options) => void Object.assign(globalThis, await import('/examples/web/embed.js'), { options })"
        )
        page.evaluate(script, options)
        yield page


def failure(page, call):
    return page.evaluate(f"async () => {call}.then(() => 'no error', (error) => error.message)")


def test_from_texts_to_vectors_after_a_failed_start(page, server):
    server.reset({"*": "gated"})
    assert "nowhere/config.json could not be loaded (404)" in failure(
        page, "embed(['a'], { ...options, network: 'nowhere/config.json' })"
    )
    refusal = failure(page, "embed(['a'], { ...options, token: undefined })")
    assert re.fullmatch(f"PermissionError: load_async: {server.host} answered 401 .* gated .*", refusal), refusal
    script = """async (texts) => {
        const shares = [];
        const first = embed(texts, { ...options, onProgress: (bytes, total) => shares.push(bytes / total) });
        const [vectors, again, none] = await Promise.all([first, embed(texts), embed([])]);
        const lists = [vectors, again].map((each) => each.map((vector) => [...vector]));
        return [...lists, none, vectors[0].constructor.name, shares.at(-1)];
    }"""
    vectors, again, *rest = page.evaluate(script, TEXTS)
    check_vectors(np.array(vectors), reference(*TEXTS))
    assert again == vectors
    assert rest == [[], "Float32Array", 1]
    assert "must be an array of strings" in failure(page, "embed('one text')")


@pytest.mark.slow
def test_a_model_that_was_downloaded_once_needs_no_host(page, server):
    script = """async () => {
        const embedder = new Embedder({ ...options, timeout: 2 });
        return [...(await embedder.embed(["A cat sleeps."]).finally(() => embedder.close()))[0]];
    }"""
    online = page.evaluate(script)
    for fault in ("drop", "hang"):
        server.reset({"*": fault})
        assert page.evaluate(script) == online


@pytest.mark.parametrize("part", ["pyodide", "tokenizers", "wheel"])
@pytest.mark.parametrize(("fault", "problem"), [("hang", "did not load within 2 s"), ("drop", "could not be loaded")])
def test_a_start_that_fails_names_the_address(page, server, part, fault, problem):
    server.reset({"*": fault})
    message = failure(page, f"new Embedder({{ ...options, {part}: '{server.url}', startTimeout: 2 }}).ready")
    assert message.startswith(f"{server.url} {problem}") and "Check the connection" in message


def test_closing_rejects_what_is_open(page):
    call = "((embedder) => [embedder.embed(['a']), embedder.close()][0])(new Embedder(options))"
    assert failure(page, call) == "The embedder was closed."


def test_the_lines_in_the_docs(page):
    text = (ROOT / "docs" / "models.md").read_text(encoding="utf-8").partition("```js\n")[2].partition("```")[0]
    script = """async (text) => {
        await embed([], options);  // or it would start from the public hosts
        const source = text.replace("./web/", `${location.origin}/examples/web/`) + "export { a, b };";
        const { a, b } = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
        return [[...a], [...b]];
    }"""
    check_vectors(np.array(page.evaluate(script, text)), reference("A cat sleeps.", "A kitten naps."))
