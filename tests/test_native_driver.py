"""The driver for wgpu-py: exhaustion, interrupts, forks and exits."""

import sys

import pytest
from conftest import new_gpu
from helpers import run_python, sample

import tensorweft as tw


def driver_reports_exhaustion():
    """Whether bare wgpu refuses a buffer that exceeds the address space. Mesa 26's lavapipe grants it, then crashes."""
    code = """
        import os, resource, wgpu
        device = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, resource.RLIM_INFINITY))
        try:
            device.create_buffer(size=3 * 10**8, usage="STORAGE")
        except wgpu.GPUError as error:
            print(error, flush=True)
        os._exit(0)
    """
    return "memory" in run_python(code)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space through /proc")
def test_real_exhaustion_in_a_kernel_an_upload_and_a_read(gpu):
    if not (gpu.driver.is_software and driver_reports_exhaustion()):
        pytest.skip("needs a driver that takes its memory from the address space, and says when that runs out")
    code = """
        import gc, resource
        import numpy as np, tensorweft as tw

        gc.disable()

        def attempt(spare_megabytes, action):
            tw.synchronize()
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + spare_megabytes * 10**6, resource.RLIM_INFINITY))
            try:
                print(action().shape)
            except MemoryError as error:
                print(str(error).split(" for ")[0])
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)

        size = 75 * 10**6  # 300 MB: too large for the blocks that wgpu keeps in reserve
        array, x = np.ones(size, np.float32), tw.ones(size)
        attempt(100, lambda: tw.ones(size))
        attempt(100, x.numpy)
        attempt(450, lambda: tw.array(array))  # room for the tensor, but not for its staging buffer
        assert tw.memory().pooled_bytes >= array.nbytes
        attempt(230, x[: 60 * 10**6].numpy)  # staging and result fit once the pool is emptied
        print(tw.array(array)[-1].item() + x[-1].item())
    """
    assert run_python(code, TENSORWEFT_BACKEND="webgpu").splitlines() == [
        *(f"{op}: the GPU has no room" for op in ("ones", "read", "array")),
        "(60000000,)",
        "2.0",
    ]


@pytest.mark.parametrize(("owner", "method"), [("device", "create_command_encoder"), ("driver", "_poll")])
def test_an_interrupt_neither_repeats_nor_loses_a_batch(fresh_gpu, monkeypatch, owner, method):
    """Ctrl-C comes while the batch is encoded, or while the host waits after queueing it."""

    def interrupt(*args):
        raise KeyboardInterrupt

    x = tw.zeros(4)
    for step in range(10):
        x += step
    with monkeypatch.context() as patch:
        patch.setattr(fresh_gpu.driver, "_most_in_flight", 0)
        patch.setattr(fresh_gpu.driver if owner == "driver" else fresh_gpu.driver._device, method, interrupt)
        with pytest.raises(KeyboardInterrupt):
            x.numpy()
    assert (x + 100).tolist() == [145] * 4


def test_wgpu_enforces_the_tiny_limits(use):
    """Otherwise passing under them would prove nothing."""
    import wgpu

    for believed in ({"binding_size": 2**20}, {"bindings": 32}, {"workgroups": 100}):
        device = use(new_gpu(tiny=True)).gpu
        device.limits = device.limits._replace(**believed)
        with pytest.raises(wgpu.GPUValidationError):
            (tw.array(sample(2500)) + sample(2500)).numpy()


def test_a_forked_child_is_refused_the_gpu_but_computes_on_cpu_and_exits(gpu):
    code = """
        import os, signal, sys
        import tensorweft as tw
        x = tw.ones(3) + 1
        x.numpy()
        if os.fork() == 0:
            signal.alarm(30)
            try:
                x.numpy()
            except RuntimeError as error:
                print(error, flush=True)
            tw.set_backend("cpu")
            tw.synchronize()
            sys.exit(int(tw.ones(7).sum()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        print(x.tolist())
    """
    # wgpu also loads Mesa's OpenGL driver, whose own exit handler crashes in a fork.
    no_opengl = {"__EGL_VENDOR_LIBRARY_FILENAMES": ""}
    child, parent = run_python(code, TENSORWEFT_BACKEND="webgpu", **no_opengl).splitlines()
    assert "spawn" in child
    assert parent == "[2.0, 2.0, 2.0]"


def test_exit_with_work_in_flight(gpu):
    code = "import tensorweft as tw; x = tw.ones((300, 300)); ys = [x @ x for _ in range(300)]; print('queued')"
    # With no cache, the driver is still compiling as Python ends.
    assert run_python(code, TENSORWEFT_BACKEND="webgpu", MESA_SHADER_CACHE_DISABLE="true") == "queued"


def test_the_gpu_is_idle_at_exit_even_after_a_later_handler_computes(gpu):
    code = """
        import atexit

        @atexit.register  # before ours, so it runs after
        def report():
            print(is_idle())
            compute()
            print(is_idle())

        from tensorweft.kernels.webgpu.device.native import ffi, lib
        from tensorweft.kernels.webgpu.runtime import _DEVICES
        import tensorweft as tw

        x = tw.ones((1000, 1000))
        (device,) = _DEVICES

        def is_idle():
            answer = lib.wgpuDevicePoll(device.driver._device._internal, False, ffi.NULL)
            return bool(answer & 0xFF)  # wgpu sets only the low byte

        def compute():
            x @ x @ x @ x
            device.flush()

        compute()
    """
    assert run_python(code, TENSORWEFT_BACKEND="webgpu").split() == ["True", "True"]


@pytest.mark.parametrize(
    ("sabotage", "remedy"),
    [
        ("os.environ['VK_ICD_FILENAMES'] = os.environ['VK_DRIVER_FILES'] = os.devnull", "mesa-vulkan-drivers"),
        ("sys.modules['wgpu'] = None", "pip install wgpu"),
    ],
)
def test_a_missing_adapter_says_what_to_install(sabotage, remedy):
    code = f"""
        import os, sys
        {sabotage}
        import tensorweft as tw
        try:
            tw.set_backend("webgpu")
        except RuntimeError as error:
            print(error)
        print(tw.ones(2).device)
    """
    error, device = run_python(code).splitlines()
    assert error.startswith("set_backend: ")
    assert remedy in error
    assert device == "cpu"
