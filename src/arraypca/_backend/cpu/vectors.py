"""Short vectors for compiled loops, which stay in registers and take Python's operators.

They are LLVM's own SIMD vector types, which suit any processor. A lane is one element of a vector.
Integer lanes are treated as unsigned whatever their dtype, except where `cast` and
`add_pair_products` say otherwise. A position in an array counts its elements in the order of
memory, and is not checked. A number of lanes or of vectors is part of a type, so it must be a
compile-time constant: a literal, or a global integer.

Each `_primitive` is a numba intrinsic. Its first parameter is numba's typing context, which callers
do not pass. Its body sees the types of the arguments, and its `generate` emits the instructions.
The docstrings say what a call does in a compiled loop. The plain functions that take a `builder`,
which is llvmlite's `IRBuilder`, run while numba compiles: they emit instructions, and return the
LLVM value that stands for the result.

A `_primitive` returns its numba signature and its `generate`. A signature is made by calling the
result's type with those of the arguments: `sums(sums, left, right)` returns the type `sums`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INSTRUCTIONS: dict[Any, tuple[str, str | None]] = {  # for integers, and for floats
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.and_: ("and_", None),
    operator.or_: ("or_", None),
    operator.xor: ("xor", None),
    operator.lshift: ("shl", None),
    operator.rshift: ("lshr", None),
}
# For each instruction set, best first: the bytes in a register, and its instruction for a look-up.
_BYTE_SHUFFLES = {
    "+avx512bw": (64, "llvm.x86.avx512.pshuf.b.512"),
    "+avx2": (32, "llvm.x86.avx2.pshuf.b"),
}

FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
"""The instruction sets that numba compiles for, such as "+avx2"."""


class Vector(types.Type):
    """The numba type of a vector of `lanes` elements of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):
    """The data model by which numba holds a `Vector` as one of LLVM's own vectors."""

    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _primitive(function: Callable[..., Any]) -> Any:
    """Decorate a function as a numba intrinsic, which only compiled code can call.

    The function sees a constant argument as a literal type, whose `literal_value` it can read.
    """
    return intrinsic(prefer_literal=True)(function)


def _shuffled(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Emit LLVM code that picks lanes from two vectors of one type, and return the new vector.

    `lanes` is a sequence of Python ints, which index `first` and `second` joined end to end. With
    two vectors of four lanes, `[0, 4]` picks the first lane of each.
    """
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, order)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    """Emit LLVM code that fills a vector with the number `value`, and return the vector.

    `value` is an LLVM value of the numba type `given`, and is cast to the dtype of the vector type
    `kind`. A value that is already a vector comes back unchanged. `context` is numba's target
    context.
    """
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(kind), ir.Undefined)
    value = context.cast(builder, value, given, kind.dtype)
    one = builder.insert_element(blank, value, ir.IntType(32)(0))
    return _shuffled(builder, one, blank, [0] * kind.lanes)


def _element_pointer(context: Any, builder: Any, signature: Any, values: Any, kind: Vector) -> Any:
    """Emit LLVM code for the address of an array's element, as a pointer to a vector of `kind`.

    `values` starts with the LLVM values of the array and of the element's flat position, and
    `signature.args` with their numba types. `context` is numba's target context. Return the
    pointer.
    """
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    at = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(kind).as_pointer())


def _define_operator(operation: Any) -> None:
    """Let compiled code apply a binary operator, such as `operator.add`, to vectors lane by lane.

    `operation` is a key of `_INSTRUCTIONS`. The left operand must be a vector, whose type the
    result has. The right one is a vector of that type, or a number for all the lanes.
    """

    def typer(left: Any, right: Any) -> Any:
        fits = right == left or isinstance(right, types.Number)
        return left if isinstance(left, Vector) and fits else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.args[0]
        for_integers, for_floats = _INSTRUCTIONS[operation]
        right = _broadcast(context, builder, values[1], signature.args[1], kind)
        if for_floats and isinstance(kind.dtype, types.Float):
            return getattr(builder, for_floats)(values[0], right, flags=["contract"])
        return getattr(builder, for_integers)(values[0], right)

    type_callable(operation)(lambda _: typer)
    lower_builtin(operation, Vector, types.Any)(generate)


for _operation in _INSTRUCTIONS:
    _define_operator(_operation)


@_primitive
def full(_: Any, lanes: Any, value: Any) -> Any:
    """Make a vector with the number `value` in every lane, and with its dtype.

    `lanes` is the vector's length, which must be a compile-time constant. Only compiled code can
    call this, as `full(lanes, value)`.
    """
    kind = Vector(types.unliteral(value), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], value, kind)

    return kind(lanes, value), generate


@_primitive
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Read `lanes` consecutive elements of `array` as a vector, from the flat position `at` on.

    `lanes` must be a compile-time constant. The bounds are not checked, and no alignment is needed.
    Only compiled code can call this, as `load(array, at, lanes)`.
    """
    kind = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_element_pointer(context, builder, signature, values, kind), align=1)

    return kind(array, at, lanes), generate


@_primitive
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write all the lanes of `vector` into `array`, from the flat position `at` on.

    The two must have one dtype. The bounds are not checked, and no alignment is needed. Only
    compiled code can call this, as `store(array, at, vector)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _element_pointer(context, builder, signature, values, vector), align=1
        )

    return (types.void(array, at, vector), generate) if array.dtype == vector.dtype else None


@_primitive
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask the processor to start fetching the element at flat position `at` into its L2 cache.

    This is only a hint, so `at` may be beyond the array. Only compiled code can call it, as
    `prefetch(array, at)`. It does not use the L1 cache, which can wait for only a few lines at
    once, and so halves the speed of a scan from memory.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _element_pointer(context, builder, signature, values, Vector(types.uint8, 1))
        arguments = [address, *map(ir.IntType(32), (0, 2, 1))]  # to read, in L2, as data
        shape = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(get_or_insert_function(builder.module, shape, "llvm.prefetch.p0"), arguments)

    return types.void(array, at), generate


@_primitive
def align_stack(_: Any) -> Any:
    """Make the compiled function that calls `align_stack()` align its stack frame to 64 bytes.

    That function is then never inlined. Vectors that do not fit in its registers are kept in the
    frame. Otherwise its alignment is left to chance in each process, and half of them may straddle
    two cache lines.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("noinline")  # so that the frame is its own
        builder.function.attributes.alignstack = 64

    return types.void(), generate


@_primitive
def cast(_: Any, vector: Any, dtype: Any) -> Any:
    """Give a vector with each lane converted to `dtype`, a scalar type such as `np.float32`.

    A float becomes a wider float, or is rounded toward zero to a signed integer. An integer becomes
    a float, and is read as signed only if it is an int32. Or it becomes an integer of another
    width, by adding zero bits or dropping high ones. Only compiled code can call this, as
    `cast(vector, dtype)`.
    """
    old = vector.dtype
    kind = Vector(dtype.instance_type, vector.lanes)
    if isinstance(old, types.Float):
        instruction = "fpext" if isinstance(kind.dtype, types.Float) else "fptosi"
    elif isinstance(kind.dtype, types.Float):
        instruction = "sitofp" if old == types.int32 else "uitofp"
    else:
        instruction = "zext" if kind.dtype.bitwidth > old.bitwidth else "trunc"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(kind))

    return kind(vector, dtype), generate


@_primitive
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Give the vector that has `then if left < right else otherwise` in each lane.

    All are vectors of one length, but `right` may be a number. `left` and `right` share a dtype, as
    do `then` and `otherwise`. Integers compare as unsigned, and a NaN selects `otherwise`. Only
    compiled code can call this, without the first parameter.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], right, left)
        floats = isinstance(left.dtype, types.Float)
        less = (builder.fcmp_ordered if floats else builder.icmp_unsigned)("<", values[0], limit)
        return builder.select(less, values[2], values[3])

    return then(left, right, then, otherwise), generate


@_primitive
def lanes_at_least(_: Any, vector: Any, limit: Any) -> Any:
    """Give a uint64 whose bit i is set if lane i of `vector` is at least `limit`.

    `vector` must have exactly 64 float lanes. `limit` is a number, or a vector of the same type. A
    NaN on either side sets the bit too. Only compiled code can call this, as
    `lanes_at_least(vector, limit)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limits = _broadcast(context, builder, values[1], limit, vector)
        return builder.bitcast(builder.fcmp_unordered(">=", values[0], limits), ir.IntType(64))

    return types.uint64(vector, limit), generate


@_primitive
def lowest_bit(_: Any, bits: Any) -> Any:
    """Give the index of the lowest set bit of the uint64 `bits`: 3 for 0b11000, and 64 for zero.

    Only compiled code can call this, as `lowest_bit(bits)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(bits), generate


@_primitive
def take(_: Any, table: Any, positions: Any, count: Any) -> Any:
    """Gather a tuple of `count` vectors from an array: vector j is `table[positions + j]`.

    `positions` is a vector of flat positions, which are not checked. Its length must be a power of
    two, and `count` a compile-time constant. Only compiled code can call this, as `take(table,
    positions, count)`.

    The `count` elements for each lane come in one load, which on most processors beats their own
    gather.
    """
    kind = Vector(table.dtype, positions.lanes)
    length = count.literal_value
    piece = Vector(table.dtype, length)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = (ir.IntType(32)(lane) for lane in range(kind.lanes))
        address_signature = types.void(table, positions.dtype)
        places = ((values[0], builder.extract_element(values[1], lane)) for lane in lanes)
        pieces = [
            builder.load(_element_pointer(context, builder, address_signature, at, piece), align=1)
            for at in places
        ]
        whole = _joined(builder, pieces)
        steps = (range(first, kind.lanes * length, length) for first in range(length))
        parts = [_shuffled(builder, whole, whole, step) for step in steps]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(kind, length)(table, positions, count), generate


def _joined(builder: Any, vectors: list[Any]) -> Any:
    """Emit LLVM code that joins vectors of one type end to end, and return the long vector.

    The number of vectors must be a power of two.
    """
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.count)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_shuffled(builder, first, second, both) for first, second in pairs]
    return vectors[0]


@_primitive
def look_up(_: Any, tables: Any, at: Any, nibbles: Any) -> Any:
    """Give the uint8 vector that has `tables[at + nibbles[i]]` in each lane i.

    `tables` is a uint8 array, with a table of 16 entries from the flat position `at` on. `nibbles`
    is a uint8 vector of values below 16. To suit every processor, its length must be 64 times a
    power of two. Only compiled code can call this, as `look_up(tables, at, nibbles)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _element_pointer(context, builder, signature, values, Vector(types.uint8, 16))
        table = builder.load(address, align=1)
        known = (found for name, found in _BYTE_SHUFFLES.items() if name in FEATURES)
        lanes, instruction = next(known, (16, None))
        starts = range(0, nibbles.lanes, lanes)
        parts = (_shuffled(builder, values[2], values[2], range(i, i + lanes)) for i in starts)
        return _joined(builder, [_entries(builder, table, part, instruction) for part in parts])

    return nibbles(tables, at, nibbles), generate


def _entries(builder: Any, table: Any, nibbles: Any, instruction: str | None) -> Any:
    """Emit LLVM code for the vector with `table[nibbles[i]]` in each lane i, and return it.

    `table` is a vector of 16 bytes, and `nibbles` one of bytes below 16. `instruction` names LLVM's
    intrinsic for an x86 byte shuffle, whose register `nibbles` must fill. If it is None, `nibbles`
    has 16 lanes, which are looked up one by one, in a form that LLVM can turn into the processor's
    own shuffle.
    """
    if instruction:
        shape = ir.FunctionType(nibbles.type, [nibbles.type] * 2)
        tables = _shuffled(builder, table, table, list(range(16)) * (nibbles.type.count // 16))
        return builder.call(
            get_or_insert_function(builder.module, shape, instruction), [tables, nibbles]
        )
    found = ir.Constant(nibbles.type, ir.Undefined)
    for lane in map(ir.IntType(32), range(16)):
        entry = builder.extract_element(table, builder.extract_element(nibbles, lane))
        found = builder.insert_element(found, entry, lane)
    return found


@_primitive
def as_pairs(_: Any, vector: Any) -> Any:
    """View a vector of bytes as half as many uint16: lane i is `v[2 * i] + 256 * v[2 * i + 1]`.

    Only compiled code can call this, as `as_pairs(v)`.
    """
    kind = Vector(types.uint16, vector.lanes // 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(vector), generate


@_primitive
def interleaved(_: Any, even: Any, odd: Any) -> Any:
    """Give the vector `even[0], odd[0], even[1], odd[1], ...`, from two vectors of one type.

    Only compiled code can call this, as `interleaved(even, odd)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [lane // 2 + lane % 2 * even.lanes for lane in range(2 * even.lanes)]
        return _shuffled(builder, values[0], values[1], order)

    return Vector(even.dtype, 2 * even.lanes)(even, odd), generate


@_primitive
def larger_magnitude(_: Any, magnitudes: Any, values: Any) -> Any:
    """Give `max(magnitudes, abs(values))` in each lane, for two float vectors of one type.

    A NaN in `values` leaves its lane of `magnitudes` as it was. Only compiled code can call this,
    as `larger_magnitude(magnitudes, values)`.
    """

    def generate(context: Any, builder: Any, signature: Any, vectors: Any) -> Any:
        shape = ir.FunctionType(vectors[1].type, [vectors[1].type])
        name = f"llvm.fabs.v{values.lanes}f{values.dtype.bitwidth}"
        new = builder.call(get_or_insert_function(builder.module, shape, name), [vectors[1]])
        return builder.select(builder.fcmp_ordered("<", vectors[0], new), new, vectors[0])

    return magnitudes(magnitudes, values), generate


@_primitive
def repeated(_: Any, count: Any, vector: Any) -> Any:
    """Make a tuple of `count` copies of `vector`. `count` must be a compile-time constant.

    Only compiled code can call this, as `repeated(count, vector)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, [values[1]] * count.literal_value)

    return types.UniTuple(vector, count.literal_value)(count, vector), generate


@_primitive
def add_pair_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Give `sums + low(left) * low(right) + high(left) * high(right)`, for three int32 vectors.

    Each lane of `left` and of `right` holds two signed int16, in its low and high halves. A sum
    that overflows wraps around. To suit every processor, the vectors' length must be 16 times a
    power of two. Only compiled code can call this, as `add_pair_products(sums, left, right)`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = 16 if "+avx512vnni" in FEATURES else 8
        registers = []
        for first in range(0, sums.lanes, lanes):
            chosen = range(first, first + lanes)
            parts = (_shuffled(builder, vector, vector, chosen) for vector in values)
            registers.append(_add_pair_products_in_register(builder, *parts))
        return _joined(builder, registers)

    return sums(sums, left, right), generate


def _add_pair_products_in_register(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Emit and return `sums + low(left) * low(right) + high(left) * high(right)` in LLVM.

    All three are int32 vectors that fill one register: 16 lanes with AVX-512 VNNI, and otherwise 8.
    `low` and `high` are the signed int16 halves of a lane. With VNNI or AVX2 this uses the
    processor's instruction for such products, and otherwise shifts and multiplications.
    """

    def call(instruction: str, *operands: Any) -> Any:
        shape = ir.FunctionType(sums.type, [operand.type for operand in operands])
        return builder.call(get_or_insert_function(builder.module, shape, instruction), operands)

    shorts = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    pairs = [builder.bitcast(words, shorts) for words in (left, right)]
    if "+avx512vnni" in FEATURES:
        takes_shorts = binding.llvm_version_info[0] >= 22  # and words before that version
        operands = pairs if takes_shorts else [left, right]
        return call("llvm.x86.avx512.vpdpwssd.512", sums, *operands)
    if "+avx2" in FEATURES:
        return builder.add(sums, call("llvm.x86.avx2.pmadd.wd", *pairs))
    sixteen = ir.Constant(sums.type, [16] * sums.type.count)
    lows = [builder.ashr(builder.shl(words, sixteen), sixteen) for words in (left, right)]
    highs = [builder.ashr(words, sixteen) for words in (left, right)]
    return builder.add(sums, builder.add(builder.mul(*lows), builder.mul(*highs)))
