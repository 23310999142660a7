"""The CUDA runtime: devices, allocations, copies, streams and events. All work is done at once."""

import ctypes

from cupy_backends.cuda.api import runtime as api

from . import counts, hooks, memory
from .hooks import new_handle, nothing
from .options import settings

_VERSION = 13000
_NO_DEVICE, _INVALID_DEVICE = 100, 101  # cudaError_t
_MAJOR, _MINOR = 75, 76  # the cudaDeviceAttr codes of the compute capability
_flags = {}  # of each stream


def install():
    hooks.replace_for_c(
        api,
        _devices() | _memory() | _streams(),
        keep=("check_status", "_getLocalRuntimeVersion"),
    )


def finish():
    """What needs CuPy itself: poison recycled blocks, and shut off its precompiled GPU code."""
    import cupy
    import cupy_backends.cuda.libs.curand as curand

    pool = cupy.get_default_memory_pool()

    def allocate(size):
        pointer = pool.malloc(size)
        ctypes.memset(pointer.ptr, 255, size)
        counts.holding(pool.used_bytes())
        return pointer

    cupy.cuda.set_allocator(allocate)
    cupy._core.set_routine_accelerators([])
    cupy._core.set_reduction_accelerators([])
    hooks.replace(curand, {})
    hooks.replace(cupy.cuda.cub, {}, keep=("get_build_version", "can_use_device_segmented_reduce"))
    for name in ("default_rng", "XORWOW", "MRG32k3a", "Philox4x3210"):
        setattr(cupy.random, name, hooks.refusal(f"cupy.random.{name}"))


def most_shared_memory():
    """The bytes that a block may ask for. Cards that are not listed have 99 KiB."""
    return 1024 * {75: 64, 80: 163, 87: 163, 90: 227, 100: 227}.get(settings.capability, 99)


def _devices():
    return {
        "_ensure_context": _count,
        "_getCUDAMajorVersion": lambda: _VERSION // 1000,
        "driverGetVersion": lambda: _VERSION,
        "runtimeGetVersion": lambda: _VERSION,
        "getDeviceCount": _count,
        "getDevice": lambda: _checked(memory.current.device),
        "setDevice": lambda index: setattr(memory.current, "device", _checked(index)),
        "deviceCanAccessPeer": lambda index, peer: 0,
        "deviceGetAttribute": _attribute,
        "getDeviceProperties": _properties,
        "deviceSynchronize": _synchronise,
    }


def _memory():
    return {
        "malloc": lambda size: memory.allocate(size, _checked(memory.current.device)),
        "hostAlloc": lambda size, flags: memory.allocate(size, memory.PINNED),
        "free": memory.release,
        "freeHost": memory.release,
        "memGetInfo": _free_and_total,
        "pointerGetAttributes": _pointer_attributes,
        "pointerGetMemoryType": lambda address: _pointer_attributes(address).type,
        "memcpy": lambda to, source, size, kind: _copy(to, source, size, blocking=True),
        "memcpyAsync": lambda to, source, size, kind, stream: _copy(to, source, size),
        "memcpyPeer": _copy_between_devices,
        "memcpyPeerAsync": _copy_between_devices,
        "memset": _fill,
        "memsetAsync": _fill,
    }


def _streams():
    return {
        "streamCreate": _new_stream,
        "streamCreateWithFlags": _new_stream,
        "streamCreateWithPriority": _new_stream,
        "streamGetFlags": lambda stream: _flags.get(stream, 0),
        "streamDestroy": lambda stream: _flags.pop(stream, None),
        "streamIsCapturing": lambda stream: False,
        "streamQuery": lambda stream: 0,
        "streamSynchronize": lambda stream: _synchronise(stalls=not _flags.get(stream)),
        "streamWaitEvent": nothing,
        "eventCreate": new_handle,
        "eventCreateWithFlags": new_handle,
        "eventDestroy": nothing,
        "eventQuery": lambda event: 0,
        "eventRecord": nothing,
        "eventSynchronize": lambda event: _synchronise(stalls=False),
    }


def _count():
    if not settings.devices:
        raise api.CUDARuntimeError(_NO_DEVICE)
    return settings.devices


def _checked(index):
    if not 0 <= index < _count():
        raise api.CUDARuntimeError(_INVALID_DEVICE)
    return index


def _attributes():
    """Apart from capability and shared memory, those of an H100 SXM."""
    return {
        _MAJOR: settings.capability // 10,
        _MINOR: settings.capability % 10,
        api.cudaDevAttrMultiProcessorCount: 132,
        api.cudaDevAttrWarpSize: 32,
        api.cudaDevAttrL2CacheSize: 50 * 2**20,
        api.cudaDevAttrMaxThreadsPerBlock: 1024,
        api.cudaDevAttrMaxThreadsPerMultiProcessor: 2048,
        api.cudaDevAttrMaxSharedMemoryPerBlock: 48 * 1024,
        api.cudaDevAttrMaxSharedMemoryPerBlockOptin: most_shared_memory(),
        api.cudaDevAttrMaxBlockDimX: 1024,
        api.cudaDevAttrMaxBlockDimY: 1024,
        api.cudaDevAttrMaxBlockDimZ: 64,
        api.cudaDevAttrMaxGridDimX: 2**31 - 1,
        api.cudaDevAttrMaxGridDimY: 65535,
        api.cudaDevAttrMaxGridDimZ: 65535,
    }


def _attribute(code, index):
    _checked(index)
    if (value := _attributes().get(code)) is None:
        raise api.CUDARuntimeError(1)  # cudaErrorInvalidValue: Device.attributes leaves it out
    return value


def _properties(index):
    codes = {
        "major": _MAJOR,
        "minor": _MINOR,
        "multiProcessorCount": api.cudaDevAttrMultiProcessorCount,
        "warpSize": api.cudaDevAttrWarpSize,
        "l2CacheSize": api.cudaDevAttrL2CacheSize,
        "maxThreadsPerBlock": api.cudaDevAttrMaxThreadsPerBlock,
        "sharedMemPerBlock": api.cudaDevAttrMaxSharedMemoryPerBlock,
        "sharedMemPerBlockOptin": api.cudaDevAttrMaxSharedMemoryPerBlockOptin,
    }
    found = {name: _attribute(code, index) for name, code in codes.items()}
    return found | {"name": b"cupy_on_cpu (not a GPU)", "totalGlobalMem": settings.memory}


def _free_and_total():
    return (settings.claimed_memory,) * 2 if settings.claimed_memory else memory.free_and_total()


def _pointer_attributes(address):
    owner = memory.owner(address)
    if owner >= 0:
        return api.PointerAttributes(owner, address, 0, api.memoryTypeDevice)
    if owner == memory.PINNED:
        return api.PointerAttributes(memory.current.device, address, address, api.memoryTypeHost)
    return api.PointerAttributes(-2, 0, address, api.memoryTypeUnregistered)


def _synchronise(stalls=True):
    counts.add("syncs")
    counts.add("stalls", int(stalls))


def _new_stream(flags=0, priority=0):
    _flags[stream := new_handle()] = flags
    return stream


def _copy(to, source, size, blocking=False):
    if not size:
        return
    to_device, from_device = memory.owner(to, size) >= 0, memory.owner(source, size) >= 0
    ctypes.memmove(to, source, size)
    if to_device and from_device:
        counts.launched("memcpy", read=size, written=size)
    elif to_device or from_device:
        counts.add("uploaded" if to_device else "downloaded", size)
        if blocking:
            _synchronise()


def _copy_between_devices(to, to_device, source, source_device, size, stream=0):
    _copy(to, source, size)


def _fill(address, value, size, stream=0):
    if size and memory.owner(address, size) == memory.PAGEABLE:
        raise ValueError(f"{address:#x} is not in device memory.")
    ctypes.memset(address, value, size)
    counts.launched("memset", written=size)
