"""Mesa's compiler for AMD GPUs, through wgpu on the Vulkan driver of `dry-gpu`, which runs nothing."""

import re
import resource
import sys
import time

from tools.shaders import HERE
from tools.shaders.worker import Worker

_MOST_BYTES = 2**31  # a compiler that runs away then crashes, and leaves the machine its memory


def compiler() -> Worker:
    return Worker([str(HERE / "dry-gpu"), sys.executable, "-m", __name__], {})


def _serve() -> None:
    from tensorweft.kernels.webgpu.device.native.driver import NativeDriver

    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    driver, source = NativeDriver(), ""
    if "RADV" not in driver.description:
        sys.exit(f"The dry GPU must be RADV, but wgpu opened {driver.description}.")
    while character := sys.stdin.read(1):
        if character != "\0":
            source += character
            continue
        start, error = time.process_time(), ""
        modes = sorted((int(at), mode) for at, mode in re.findall(r"@binding\((\d+)\) var<storage, (\w+)>", source))
        try:
            driver.compile(source, tuple(mode == "read_write" for _, mode in modes))
        except Exception as refusal:
            error = " ".join(repr(refusal).split())
        print(time.process_time() - start, error, flush=True)
        source = ""


if __name__ == "__main__":
    _serve()
