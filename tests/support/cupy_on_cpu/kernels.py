"""The CUDA driver and compiler: each kernel is compiled by g++ and run by native/threads.cpp."""

import ctypes
import math
import re
import threading
import uuid
from ctypes import c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from dataclasses import dataclass, field

from cupy_backends.cuda.api import driver

from . import build, counts, hooks, memory, nvrtc, runtime
from .options import settings

_RAW_PRELUDE = '#include "device.h"\n'
_CUPY_PRELUDE = _RAW_PRELUDE + "".join(
    f"#include <cupy/{name}>\n"
    for name in ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
)
_FLAGS = ("-O1", "-w", "-fpermissive", "-fno-exceptions", "-fno-threadsafe-statics")
_TRACED = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")
# A card refuses a misaligned load, and reads the wrong cell after an index has overflowed. CuPy's
# own kernels do integer arithmetic that is meant to wrap around.
_STRICT = ("-fsanitize=alignment,signed-integer-overflow",)
_LENIENT = ("-fwrapv",)
_PLAIN_SHARED = 48 * 1024  # what a block gets without asking

_EXTERN_SHARED = re.compile(
    r"(?:extern\s+(volatile\s+)?__shared__|__shared__\s+extern)\s+([^;\[]*?)(\w+)\s*\[\s*\]([^;]*);"
)
_ALIGNMENT = re.compile(r"(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_DEFINE = re.compile(r"^(?:-D|--define-macro=) ?([^=\n]+)(=.*)?", re.M)
# CuPy's partition kernels count on a warp's lanes moving in step through these calls.
_LOCKSTEP = re.compile(r"bitonic_sort_step<[^;]*;")
_DEVICE_VARIABLE = re.compile(r"\b__device__(?![^;=(]*(?:const|operator))[^;=({]*[;=]")

_native = build.native()
_native.cpu_launch.argtypes = c_void_p, c_uint * 6, c_int, c_long, c_void_p
_native.cpu_launch.restype = c_char_p
_native.cpu_static_shared.argtypes = (c_void_p,)
_native.cpu_static_shared.restype = _native.cpu_traffic.restype = c_size_t
_launching = threading.RLock()  # so that a launch's traffic is its own
_compiling = threading.local()
_modules, _kernels = {}, {}


class KernelError(driver.CUDADriverError):
    """A launch that a GPU would refuse, or a fault in a kernel."""

    def __init__(self, message):
        RuntimeError.__init__(self, message)
        self.status = 719  # CUDA_ERROR_LAUNCH_FAILED

    def __reduce__(self):
        return type(self), self.args


@dataclass
class _Module:
    source: str
    options: tuple
    templates: tuple
    raw: bool  # from RawKernel or RawModule
    checked: bool = False  # by NVRTC
    kernels: dict = field(default_factory=dict)

    def is_ours(self, name):
        """Whether the kernel of this name was written for arraypca or a test, and not for CuPy."""
        return self.raw or name.startswith("arraypca_")


class _Binary:
    """One kernel, compiled and loaded."""

    def __init__(self, module, name, traced):
        from cupy.cuda.compiler import CompileException

        flags = _FLAGS + _TRACED * traced + (_STRICT if module.is_ours(name) else _LENIENT)
        folders = tuple(option for option in module.options if option.startswith("-I"))
        key = uuid.uuid4().hex if folders else ""  # the headers there may have changed
        prelude = _RAW_PRELUDE if module.raw else _CUPY_PRELUDE
        try:
            path = build.kernel_library(_translate(module, name), prelude, flags + folders, key)
        except build.BuildError as error:
            message = f"g++, standing in for NVRTC, cannot compile {name}:\n{error}"
            raise CompileException(message, module.source, name, module.options) from None
        self.library, contents = ctypes.PyDLL(str(path)), path.read_bytes()
        if name not in module.templates and not hasattr(self.library, name):
            raise KernelError(f'{name} is neither extern "C" nor among the name_expressions.')
        self.barriers = b"cpu_barrier_" in contents
        self.dynamic = b"cpu_dynamic_shared" in contents
        self.shared = _native.cpu_static_shared(self.library._handle)


class _Kernel:
    def __init__(self, module, name):
        self.module, self.name, self._binaries = module, name, {}
        self.shared = self.binary(counts.tracing()).shared
        self.most_dynamic = _PLAIN_SHARED - self.shared
        if self.most_dynamic < 0:
            raise KernelError(f"{name} has {self.shared} bytes of __shared__, over 48 KiB.")

    def binary(self, traced):
        if traced not in self._binaries:
            self._binaries[traced] = _Binary(self.module, self.name, traced)
        return self._binaries[traced]


def install_driver():
    functions = {
        "ctxGetCurrent": lambda: 1,
        "ctxGetDevice": lambda: memory.current.device,
        "moduleLoadData": _load,
        "moduleUnload": hooks.nothing,
        "moduleGetFunction": _get_function,
        "funcGetAttribute": _get_attribute,
        "funcSetAttribute": _set_attribute,
        "launchKernel": _launch,
    }
    hooks.replace_for_c(driver, functions, ("check_status", "get_build_version", "_is_cuda_python"))


def install():
    import cupy

    get_raw_module = cupy._core.raw._get_raw_module

    def marked_as_raw(*arguments):
        _compiling.raw = True
        try:
            return get_raw_module(*arguments)
        finally:
            _compiling.raw = False

    cupy._core.raw._get_raw_module = marked_as_raw
    cupy.cuda.compiler._compile_module_with_cache = _register


def _register(source, options=(), *, name_expressions=None, **_):
    """In place of compiling, which has to wait for the kernel's name."""
    from cupy.cuda.function import Module

    templates, image = tuple(name_expressions or ()), b"cpu:%d" % hooks.new_handle()
    raw = getattr(_compiling, "raw", False)
    _modules[_load(image)] = _Module(source, tuple(options), templates, raw)
    module = Module()
    module.load(image)
    module._set_mapping({name: name for name in templates})
    return module


def _load(image):
    if not image.startswith(b"cpu:"):
        raise NotImplementedError("cupy_on_cpu does not emulate PTX or cubin.")
    return int(image[4:])


def _get_function(handle, name):
    module = _modules[handle]
    if name not in module.kernels:
        if module.kernels and _DEVICE_VARIABLE.search(module.source):
            raise NotImplementedError("cupy_on_cpu's kernels cannot share __device__ variables.")
        _kernels[found := hooks.new_handle()] = _Kernel(module, name)
        module.kernels[name] = found
    return module.kernels[name]


def _translate(module, name):
    """CUDA C++ as plain C++, with the same line numbers."""

    def point_at_buffer(match):
        volatile, kind, variable, rows = match.groups("")
        kind = volatile + _ALIGNMENT.sub("", kind)
        return f"static auto* const {variable} = ({kind} (*){rows}) cpu_dynamic_shared;"

    text = _EXTERN_SHARED.sub(point_at_buffer, module.source)
    if not module.raw:
        text = _LOCKSTEP.sub(r"{ __syncwarp(); \g<0> __syncwarp(); }", text)
    defines = _DEFINE.findall("\n".join(module.options))
    macros = [f"#define {macro} {value[1:] if value else 1}" for macro, value in defines]
    if "__CUDA_ARCH__" in text:  # not for the headers, which would turn to PTX
        macros.append(f"#define CPU_CUDA_ARCH {settings.capability * 10}")
        text = text.replace("__CUDA_ARCH__", "CPU_CUDA_ARCH")
    entry = f'extern "C" void cpu_entry(void** arguments) {{ cpu_call(&{name}, arguments); }}'
    return "\n".join([*macros, '#line 1 "kernel.cu"', text, entry])


def _get_attribute(code, handle):
    known = {
        driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 1024,
        driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: _kernels[handle].shared,
        driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: _kernels[handle].most_dynamic,
    }
    if code not in known:
        raise NotImplementedError(f"Kernel attribute {code} is not emulated.")
    return known[code]


def _set_attribute(handle, code, value):
    kernel = _kernels[handle]
    if code == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        if not 0 <= value <= runtime.most_shared_memory() - kernel.shared:
            raise KernelError(f"{kernel.name} cannot have {value} bytes of dynamic shared memory.")
        kernel.most_dynamic = value
    elif code != driver.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:  # only a hint
        raise NotImplementedError(f"Kernel attribute {code} is not emulated.")


def _launch(handle, gx, gy, gz, bx, by, bz, dynamic, stream, arguments, extra):
    kernel, grid, block = _kernels[handle], (gx, gy, gz), (bx, by, bz)
    _check(kernel, grid, block, dynamic)
    binary = kernel.binary(counts.tracing())
    shape, dynamic = (c_uint * 6)(*grid, *block), dynamic if binary.dynamic else -1
    with _launching:
        fault = _native.cpu_launch(
            binary.library._handle, shape, binary.barriers, dynamic, arguments
        )
        read, written = _native.cpu_traffic(0), _native.cpu_traffic(1)
    if fault:
        raise KernelError(f"{kernel.name}: {fault.decode()}.")
    counts.launched(kernel.name, (grid, block), read, written)


def _check(kernel, grid, block, dynamic):
    module, name = kernel.module, kernel.name
    if not 0 < math.prod(block) <= 1024 or block[2] > 64:
        raise KernelError(f"{name}: block {block} is outside 1 to 1024 threads, 64 along z.")
    if min(grid) < 1 or grid[0] >= 2**31 or max(grid[1:]) > 65535:
        raise KernelError(f"{name}: grid {grid} is outside (2**31 - 1, 65535, 65535).")
    if dynamic > kernel.most_dynamic:
        raise KernelError(
            f"{name}: shared_mem={dynamic} exceeds its max_dynamic_shared_size_bytes, "
            f"{kernel.most_dynamic}."
        )
    ours = module.is_ours(name)
    if not module.checked and (settings.nvrtc == "all" or (settings.nvrtc == "ours" and ours)):
        nvrtc.check(module.source, module.options, module.templates)
        module.checked = True
