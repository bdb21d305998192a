"""Eight numbers as one value inside a kernel.

Numba vectorises long loops, but not the short ones over a block of right-hand sides that sparse
kernels are made of. `Lanes` is LLVM's portable vector type, with arithmetic. A row of an (n, 8)
array loads as eight lanes and an entry of an (n,) array as one, so a kernel serves both.

Numba's cache does not notice edits to this file: run `make clean` after changing it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .jit import inline

WIDTH = 8
_INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


_FULL = Lanes(types.float64, WIDTH)


def _splat(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, width)(None))


def _convert(context: Any, builder: Any, value: Any, kind: Any, target: Lanes) -> Any:
    if not isinstance(kind, Lanes):
        return _splat(builder, context.cast(builder, value, kind, target.dtype), target.width)
    if kind.dtype == target.dtype:
        return value
    resize = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Lanes]:
    array = signature.args[0]
    kind = Lanes(array.dtype, WIDTH if array.ndim == 2 else 1)
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    data = context.make_array(array)(context, builder, arguments[0]).data
    entry = builder.gep(data, [builder.mul(index, index.type(kind.width))])
    return builder.bitcast(entry, context.get_value_type(kind).as_pointer()), kind


@intrinsic
def row(_: Any, array: Any, index: Any) -> Any:
    """Row `index` of a C-contiguous (n, 8) or (n,) array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments)[0], align=4)

    return Lanes(array.dtype, WIDTH if array.ndim == 2 else 1)(array, index), build


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set a row, rounding to the array's precision."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, kind = _row(context, builder, signature, arguments)
        builder.store(_convert(context, builder, arguments[2], value, kind), pointer, align=4)

    return types.void(array, index, value), build


@intrinsic
def spread(_: Any, value: Any, like: Any) -> Any:
    """`value` in the shape and precision of `like`."""
    return like(value, like), lambda context, builder, _, a: _convert(context, builder, a[0], value, like)


@intrinsic
def at(_: Any, base: Any, offset: Any) -> Any:
    """A pointer into an array, or past another pointer. Unlike a slice, it costs nothing to make."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [context.cast(builder, arguments[1], offset, types.intp)])

    return types.CPointer(base.dtype)(base, offset), build


def _masked(builder: Any, name: str, place: Any, arrange: Callable[..., Any]) -> Any:
    pointer, count = place
    steps = ir.VectorType(count.type, WIDTH)(list(range(WIDTH)))
    result, arguments = arrange(pointer, _INT(8), builder.icmp_signed("<", steps, _splat(builder, count, WIDTH)))
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load(_: Any, pointer: Any, count: Any) -> Any:
    """Up to eight doubles; lanes from `count` on are zero, and their memory is not touched."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = context.get_value_type(_FULL)
        return _masked(builder, "llvm.masked.load.v8f64.p0", arguments, lambda *a: (vector, [*a, vector(None)]))

    return _FULL(pointer, types.intp), build


@intrinsic
def store(_: Any, pointer: Any, count: Any, value: Any) -> Any:
    """Write the first `count` lanes."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        *place, lanes = arguments
        _masked(builder, "llvm.masked.store.v8f64.p0", place, lambda *a: (ir.VoidType(), [lanes, *a]))

    return types.void(pointer, types.intp, value), build


def _builder(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, *pair, signature.return_type) for pair in pairs))

    return build


def _result(left: Any, right: Any) -> Lanes | None:
    """An operation on lanes and numbers has the precision of its first operand that has lanes."""
    return next((kind for kind in (left, right) if isinstance(kind, Lanes)), None)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda _, left, right: (signature(_result(left, right), left, right), _builder(emit)))


def _define(symbols: tuple[Any, ...], instruction: str) -> None:
    """Straight to an instruction. An `overload` would compile a function for each pair of types."""
    build = _builder(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for symbol in symbols:
        type_callable(symbol)(lambda _: _result)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *kinds)(build)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")

# The right operand wins where the left one is NaN.
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# a / b, but 0 where b is 0: a lane that has converged exactly stays put.
ratio = _binary(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("==", b, b.type(None)), b, builder.fdiv(a, b))
)


def _reduction(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduction(_: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            parts = [builder.extract_element(arguments[0], _INT(lane)) for lane in range(value.width)]
            while len(parts) > 1:
                half = len(parts) // 2
                parts = [emit(builder, a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
            return parts[0]

        return value.dtype(value), build

    return reduction


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
peak = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def _power_of_two(_: Any, shifted: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), shifted.width)
        bits = builder.shl(builder.bitcast(arguments[0], integers), integers([52] * shifted.width))
        return builder.bitcast(bits, arguments[0].type)

    return shifted(shifted), build


@intrinsic
def _exponent(_: Any, x: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), x.width)
        biased = builder.lshr(builder.bitcast(arguments[0], integers), integers([52] * x.width))
        return builder.sitofp(builder.sub(biased, integers([1023] * x.width)), arguments[0].type)

    return x(x), build


_ROUND = 1.5 * 2**52 + 1023  # Adding it leaves a rounded, biased exponent in the lowest bits.
_EXP = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH = tuple(2 / power for power in range(31, 0, -2))


@inline
def exp(x: Any) -> Any:
    """exp x for x ≤ 709, to rounding; 0 below about −709."""
    x = larger(x, -709.0)
    shifted = x * 1.4426950408889634 + _ROUND
    whole = shifted - _ROUND
    rest = x - whole * 0.6931471803691238 - whole * 1.9082149292705877e-10  # ln 2, in two parts
    series = spread(0.0, x)
    for coefficient in _EXP:
        series = series * rest + coefficient
    return series * _power_of_two(shifted)


@inline
def _log_one_plus(e: Any) -> Any:
    """log(1 + e) = 2 atanh(e / (2 + e)), for e from 0 to 1."""
    s = ratio(e, e + 2.0)
    square = s * s
    even, odd, fourth = spread(0.0, s), spread(0.0, s), square * square
    for i in range(0, len(_ATANH), 2):
        odd, even = odd * fourth + _ATANH[i], even * fourth + _ATANH[i + 1]
    return (even + odd * square) * s


@inline
def log(x: Any) -> Any:
    """log x, for finite x ≥ 1."""
    whole = _exponent(x)
    return whole * 0.6931471805599453 + _log_one_plus(x * _power_of_two(_ROUND - whole) - 1.0)


@inline
def log_add(a: Any, b: Any) -> Any:
    """log(exp a + exp b)."""
    return larger(a, b) + _log_one_plus(exp(0.0 - larger(a - b, b - a)))
