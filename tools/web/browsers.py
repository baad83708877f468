"""Starting headless browsers with WebGPU switched on."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from playwright.sync_api import Browser, Playwright

_COMMANDS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
    "node": ("node",),
}

QUIET = (
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
WEBGPU = ("--enable-unsafe-webgpu",)
SOFTWARE_CANVAS = ("--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-angle=swiftshader")
"""Without these, Chromium on a machine with no GPU computes, but cannot draw to a WebGPU canvas."""

_FIREFOX_PREFERENCES = {
    "dom.webgpu.enabled": True,
    "dom.webgpu.workers.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    # Resolving no name keeps Firefox from calling home. Our pages are at a numeric address.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
}


class MissingProgram(RuntimeError):
    """A browser, or Node.js, is not installed."""


def find(name: str) -> str:
    """The path of "chromium", "firefox" or "node". An environment variable such as CHROMIUM overrides PATH."""
    asked = os.environ.get(name.upper())
    for command in [asked] if asked else _COMMANDS[name]:
        if path := shutil.which(command):
            return path
    raise MissingProgram(f"{asked or name} was not found. Install {name}, or set {name.upper()} to its path.")


def chromium(playwright: Playwright, flags: Sequence[str] | None = None) -> Browser:
    """A Chromium to drive. ``CHROMIUM_FLAGS`` replaces the default flags, which draw with SwiftShader."""
    if flags is None:
        flags = os.environ.get("CHROMIUM_FLAGS", "").split() or [*WEBGPU, *SOFTWARE_CANVAS]
    return playwright.chromium.launch(executable_path=find("chromium"), args=[*QUIET, *flags])


@contextlib.contextmanager
def firefox(url: str) -> Iterator[subprocess.Popen[bytes]]:
    """A Firefox that shows `url`. Playwright drives only its own builds, so the page must report by itself."""
    program = find("firefox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _FIREFOX_PREFERENCES.items()]
        Path(profile, "user.js").write_text("\n".join(lines), encoding="utf-8")
        command = [program, "--headless", "--no-remote", "--profile", profile, url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.terminate()
