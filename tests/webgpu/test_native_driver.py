"""The driver for wgpu-py: exhaustion, loss, interrupts, processes, exits and several adapters."""

import glob
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.runtime.pacing import QUEUE_SUBMISSIONS
from tests.conftest import new_gpu
from tests.support.helpers import missing, run_python, sample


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
        patch.setattr(fresh_gpu.driver if owner == "driver" else fresh_gpu.driver._device, method, interrupt)
        with pytest.raises(KeyboardInterrupt):
            x.numpy()
    assert (x + 100).tolist() == [145] * 4


def test_ctrl_c_during_a_long_read(gpu):
    code = """
        import signal, tensorweft as tw

        x = tw.full((1024, 1024), 2.0**-10)
        (x @ x)[0, 0].item()
        y = (x @ x @ x)[0, 0]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                y.item()
        except KeyboardInterrupt:
            print(y.item() * 1024)
    """
    assert run_python(code, TENSORWEFT_BACKEND="webgpu") == "1.0"


def test_wgpu_enforces_the_tiny_limits(use):
    """Otherwise passing under them would prove nothing."""
    import wgpu

    for believed in ({"binding_size": 2**20}, {"bindings": 32}, {"workgroups": 100}):
        device = use(new_gpu(tiny=True)).gpu
        device.limits = device.limits._replace(**believed)
        with pytest.raises(wgpu.GPUValidationError):
            (tw.array(sample(10_000), "int8") + tw.array(sample(10_000), "int8")).numpy()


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

        from tensorweft.kernels.webgpu.device.native.driver import ffi, lib
        from tensorweft.kernels.webgpu.runtime.context import _CONTEXTS
        import tensorweft as tw

        x = tw.ones((1000, 1000))
        (device,) = _CONTEXTS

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


def test_a_lost_device_raises_one_error_and_a_new_one_opens(gpu):
    code = """
        import asyncio, logging, numpy as np, tensorweft as tw
        from tensorweft.plugin import to_primitive

        logging.disable()
        double = tw.jit(lambda x: x * 2)
        for destroy in (lambda device: type(device).destroy(device), lambda device: device.destroy()):
            for use in (
                lambda x: x.numpy(),
                lambda x: asyncio.run(x.read()),
                lambda x: double(x).numpy(),
                lambda x: tw.exp(x).numpy(),
                lambda x: tw.array(np.ones(2**21)[::-1], "float32").numpy(),
                lambda x: tw.synchronize(),
            ):
                x = double(tw.ones(3))
                device = to_primitive(x).device
                queued = x + 1
                destroy(device)
                for _ in range(2):
                    try:
                        print(use(x))
                    except RuntimeError as error:
                        print(str(error).split(": ")[1])
                tw.set_backend("webgpu")
        assert double(tw.ones(3)).tolist() == [2, 2, 2]
        device = to_primitive(tw.ones(3)).device
        type(device).destroy(device)  # and Python still exits
    """
    errors = run_python(code, TENSORWEFT_BACKEND="webgpu").splitlines()
    assert (
        errors == ["the GPU device was lost, and its tensors with it. tw.set_backend('webgpu') opens a new one."] * 24
    )


def test_an_exposed_buffer_cannot_be_destroyed(fresh_gpu):
    x = tw.ones(3)
    with pytest.raises(RuntimeError, match="holds a tensor"):
        tw.plugin.to_primitive(x).buffer.destroy()
    assert (x + 1).tolist() == [2, 2, 2]


def test_a_spawned_process_takes_and_gives_tensors(gpu):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        y = pool.submit(tw.cumsum, tw.arange(4)).result()
    assert (y.device, y.tolist()) == ("webgpu", [0, 1, 3, 6])


def test_a_loop_that_never_reads_is_bounded(fresh_gpu):
    x, deepest = tw.zeros(64), 0
    for step in range(20_000):
        x = x + (tw.array(np.ones(64, np.float32)) if step % 4 == 0 else 1)
        deepest = max(deepest, fresh_gpu._backlog.submissions)
    memory = tw.memory()
    assert (deepest, memory.peak_bytes <= 1024, memory.pooled_bytes <= 256 * 256) == (QUEUE_SUBMISSIONS, True, True)
    assert x.tolist() == [20_000] * 64


def test_two_adapters(gpu, tmp_path):
    drivers = glob.glob("/usr/share/vulkan/icd.d/lvp_icd*.json") + glob.glob(
        "/usr/lib/chromium/vk_swiftshader_icd.json"
    )
    if len(drivers) < 2:
        missing("two adapters are made of lavapipe and Chromium's SwiftShader")
    code = """
        import pickle, pytest, tensorweft as tw

        a, b = tw.arange(3.0, device="webgpu:0"), tw.arange(3.0, device="webgpu:1")
        assert a.device == "webgpu" and a.device == "webgpu:0" and a.device.description != b.device.description
        with pytest.raises(ValueError, match="webgpu and webgpu:1.*to_device"):
            a + b
        with pytest.raises(ValueError, match="no adapter webgpu:7.*webgpu:1"):
            tw.set_backend("webgpu:7")
        square = tw.jit(lambda x: x * x)
        tw.set_backend("webgpu:1")
        for y in (square(a), square(b), tw.grad(lambda a: a.to_device(b.device) @ b)(a), pickle.loads(pickle.dumps(b))):
            print(y.device, y.tolist())
        print(tw.get_backend(), tw.random.normal(2).device)
    """
    assert run_python(code, VK_ICD_FILENAMES=":".join(drivers)).splitlines() == [
        "webgpu [0.0, 1.0, 4.0]",
        "webgpu:1 [0.0, 1.0, 4.0]",
        "webgpu [0.0, 1.0, 2.0]",
        "webgpu:1 [0.0, 1.0, 2.0]",
        "webgpu:1 webgpu:1",
    ]
