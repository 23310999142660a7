"""A stand-in for CuPy, on NumPy, so that the CuPy-only code runs where there is no GPU.

It is a test double: passing against it is no evidence of having run on a GPU. It copies the habits
that break careless code. It refuses to mix with NumPy or across devices, keeps quiet when a
factorisation fails, delivers copies on a side stream only to those who wait, runs out of memory on
demand, and counts transfers and synchronisations.
"""

import operator
import sys
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
import scipy.sparse


@dataclass
class State:
    devices: int = 2
    capability: str = "90"
    tf32: bool = False
    memory: int = 2**34
    claimed_memory: int | None = None
    """What the driver reports, if another process is about to take some."""
    failing: str = ""
    flags_failure: bool = True

    current: int = 0
    loud: bool = False
    used: int = 0
    peak: int = 0
    uploaded: int = 0
    downloaded: int = 0
    synchronisations: int = 0
    log: list = field(default_factory=list)


state = State()
calls = set()
"""Every (name, number of positional arguments, keywords) used, to check against the real CuPy."""


def reset():
    global state
    state = State()
    return state


def api(name):
    def decorate(function):
        def recorded(*args, **kwargs):
            calls.add((name, len(args), tuple(sorted(kwargs))))
            return function(*args, **kwargs)

        recorded.__name__ = name.rpartition(".")[2]
        return recorded

    return decorate


def attribute(name):
    def decorate(function):
        return property(lambda self: calls.add((name, None, ())) or function(self))

    return decorate


class OutOfMemoryError(MemoryError):
    pass


class Device:
    @api("cupy.cuda.Device")
    def __init__(self, device=None):
        self._id = state.current if device is None else getattr(device, "id", device)
        self._outer = []

    __hash__ = None
    id = attribute("cupy.cuda.Device.id")(lambda self: self._id)
    compute_capability = attribute("cupy.cuda.Device.compute_capability")(
        lambda self: state.capability
    )
    mem_info = attribute("cupy.cuda.Device.mem_info")(
        lambda self: ((state.claimed_memory or state.memory) - state.used, state.memory)
    )

    @api("cupy.cuda.Device.synchronize")
    def synchronize(self):
        state.synchronisations += 1

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        self._outer.append(state.current)
        state.current = self.id
        return self

    def __exit__(self, *_):
        state.current = self._outer.pop()


class Event:
    def __init__(self, stream):
        self.stream, self.copies = stream, list(stream.copies)

    def deliver(self):
        for copy in self.copies:
            copy.deliver()

    @api("cupy.cuda.Event.synchronize")
    def synchronize(self):
        state.synchronisations += self.stream is default_stream
        for copy in self.copies:
            copy.finish()


class Copy:
    """An upload in flight: the target holds rubbish, and the source must stay as it is."""

    def __init__(self, target, source):
        self.target, self.source, self.sent = target, source, source.copy()
        target.view(np.uint8)[...] = 255

    def deliver(self):
        if self.target is not None:
            self.target[...], self.target = self.sent, None

    def finish(self):
        self.deliver()
        if self.source is not None:
            assert self.source.tobytes() == self.sent.tobytes(), "pinned memory was reused too soon"
            self.source = self.sent = None


class Stream:
    @api("cupy.cuda.Stream")
    def __init__(self, null=False, non_blocking=False):
        self.copies = []

    @api("cupy.cuda.Stream.record")
    def record(self):
        self.copies = [copy for copy in self.copies if copy.source is not None]
        return Event(self)

    @api("cupy.cuda.Stream.wait_event")
    def wait_event(self, event):
        event.deliver()

    @api("cupy.cuda.Stream.synchronize")
    def synchronize(self):
        Event(self).synchronize()


default_stream = Stream()


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, device):
        self._values, self.device = values, device

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, types, args, kwargs):
        return _lift(function)(*args, **kwargs)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return ndarray(np.asarray(self._values[_unwrap(index)]), self.device)

    def __setitem__(self, index, values):
        _unwrap(self)[index] = _unwrap(values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    @property
    def T(self):
        return ndarray(self._values.T, self.device)

    @api("cupy.ndarray.get")
    def get(self):
        state.synchronisations += 1
        state.downloaded += self._values.nbytes
        return self._values.copy()

    @api("cupy.ndarray.set")
    def set(self, values, stream=None):
        target = _unwrap(self)
        assert (target.shape, target.dtype) == (values.shape, values.dtype)
        assert target.flags.c_contiguous
        assert any(np.shares_memory(values, pinned) for pinned in _pinned.values())
        state.uploaded += values.nbytes
        state.log.append("upload")
        stream.copies.append(Copy(target, values))


class csr_matrix:
    """Any sparse matrix of CuPy's, which has floats only."""

    __array_ufunc__ = None

    def __init__(self, source, shape=None):
        self._values = scipy.sparse.csr_matrix(_unwrap(source), shape=shape)
        assert self._values.dtype.kind in "bf"

    @api("cupyx.scipy.sparse.csr_matrix.get")
    def get(self):
        state.downloaded += self._values.data.nbytes
        return self._values.copy()

    def __getattr__(self, name):
        member = getattr(self._values, name)
        calls.add((f"cupyx.scipy.sparse.csr_matrix.{name}", None, ()))
        return _lift(member) if callable(member) else _wrap(member)

    def __getitem__(self, index):
        return _wrap(self._values[_unwrap(index)])

    def __matmul__(self, dense):
        return _wrap(self._values @ _unwrap(dense))

    def __sub__(self, other):
        return _wrap(self._values - other._values)


csr_matrix.__module__ = "cupyx.scipy.sparse"
_pinned = weakref.WeakValueDictionary()


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray):
        if value.device.id != state.current:
            raise ValueError(f"The array is on device {value.device.id}, not the current one.")
        return value._values
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(value):
    if scipy.sparse.issparse(value):
        return csr_matrix(value)
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    owner = value = np.asarray(value)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if id(owner) not in _allocated:
        if state.used + owner.nbytes > state.memory:
            raise OutOfMemoryError(f"Out of memory allocating {owner.nbytes:,} bytes")
        _allocated.add(id(owner))
        weakref.finalize(owner, _release, state, id(owner), owner.nbytes)
        state.used += owner.nbytes
        state.peak = max(state.peak, state.used)
    return ndarray(value, Device())


_allocated = set()


def _release(owner_state, key, n_bytes):
    _allocated.discard(key)
    owner_state.used -= n_bytes


def _lift(function):
    def lifted(*args, **kwargs):
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return lifted


def _matmul(left, right):
    assert left.dtype == right.dtype, "CuPy would copy an operand to promote it"
    state.log.append(f"product {left.dtype}")
    if state.tf32 and left.dtype == np.float32:
        left, right = ((x.view(np.int32) & -(2**13)).view(np.float32) for x in (left, right))
    return left @ right


def _factorisation(name):
    def factor(matrix, *args, **kwargs):
        if matrix.dtype == np.float16:
            raise TypeError("float16 is not supported")
        state.synchronisations += state.loud
        factors = getattr(np.linalg, name)(matrix, *args, **kwargs)
        if state.failing != name:
            return factors
        if state.loud and state.flags_failure:
            raise np.linalg.LinAlgError(f"Error reported by {name} in cuSOLVER")
        if isinstance(factors, tuple):
            return tuple(np.roll(factor, 1) for factor in factors)
        return np.roll(factors, 1)

    return api(f"cupy.linalg.{name}")(_lift(factor))


@api("cupy.asarray")
def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    copy = np.array(values, dtype, order=order or "K")
    state.uploaded += copy.nbytes
    return _wrap(copy)


@api("cupyx.errstate")
@contextmanager
def errstate(*, linalg):
    outer, state.loud = state.loud, linalg == "raise"
    try:
        yield
    finally:
        state.loud = outer


@api("cupyx.empty_pinned")
def empty_pinned(shape, dtype):
    pinned = np.empty(shape, dtype)
    _pinned[id(pinned)] = pinned
    return pinned


@api("cupy.cuda.runtime.getDeviceCount")
def device_count():
    if not state.devices:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return state.devices


@api("cupy.cuda.runtime.getDeviceProperties")
def device_properties(index):
    major, minor = divmod(int(state.capability), 10)
    return {"name": b"Stand-in", "totalGlobalMem": state.memory, "major": major, "minor": minor}


class Pool:
    free_bytes = api("cupy.cuda.MemoryPool.free_bytes")(lambda self: 0)
    get_limit = api("cupy.cuda.MemoryPool.get_limit")(lambda self: 0)
    used_bytes = api("cupy.cuda.MemoryPool.used_bytes")(lambda self: state.used)
    total_bytes = api("cupy.cuda.MemoryPool.total_bytes")(lambda self: state.peak)

    @api("cupy.cuda.MemoryPool.free_all_blocks")
    def free_all_blocks(self):
        state.peak = state.used


def _module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[])
    return module


def _equip_arrays():
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize"):
        getter = operator.attrgetter(f"_values.{name}")
        setattr(ndarray, name, attribute(f"cupy.ndarray.{name}")(getter))
    for name in ("astype", "reshape", "copy"):
        setattr(ndarray, name, api(f"cupy.ndarray.{name}")(_lift(getattr(np.ndarray, name))))
    for name in ("add", "sub", "mul", "truediv"):
        for method in (f"__{name}__", f"__r{name}__", f"__i{name}__"):
            setattr(ndarray, method, _lift(getattr(np.ndarray, method)))
    ndarray.__neg__, ndarray.__matmul__ = _lift(operator.neg), _lift(_matmul)


def install():
    """Make `import cupy` give the stand-in."""
    _equip_arrays()
    members = {name: getattr(np, name) for name in np.__all__ if name[0] != "_"}
    members = {name: value for name, value in members.items() if callable(value)}
    for name, value in members.items():
        if not isinstance(value, type) and name not in ("isdtype", "issubdtype", "result_type"):
            members[name] = api(f"cupy.{name}")(_lift(value))
    compute_types = {"DEFAULT": 1, "PEDANTIC": 2, "FP32": 4, "TF32": 7}
    products = "cupy._core._routines_linalg"
    calls.update((f"{products}.COMPUTE_TYPE_{name}", None, ()) for name in compute_types)
    _module(
        "cupy._core",
        _routines_linalg=_module(
            products,
            get_compute_type=api(f"{products}.get_compute_type")(lambda _: 7 if state.tf32 else 1),
            **{f"COMPUTE_TYPE_{name}": value for name, value in compute_types.items()},
        ),
    )
    cuda = _module(
        "cupy.cuda",
        Device=Device,
        Stream=Stream,
        get_current_stream=api("cupy.cuda.get_current_stream")(lambda: default_stream),
        device=_module("cupy.cuda.device", Device=Device),
        runtime=_module(
            "cupy.cuda.runtime", getDeviceCount=device_count, getDeviceProperties=device_properties
        ),
    )
    factorisations = {name: _factorisation(name) for name in ("eigh", "qr", "svd")}
    members |= {
        "ndarray": ndarray,
        "asarray": asarray,
        "cuda": cuda,
        "linalg": _module("cupy.linalg", lstsq=None, **factorisations),
        "fft": _module("cupy.fft"),
        "get_default_memory_pool": api("cupy.get_default_memory_pool")(Pool),
    }
    _module("cupy", **members)
    _module("cupyx", errstate=errstate, empty_pinned=empty_pinned)
    _module("cupyx.scipy")
    _module("cupyx.scipy.sparse", csr_matrix=csr_matrix)
