"""Builds random graphs from the covered ops, and random values to feed them."""

import numpy as np

import tfcy
from tests.backends.random_images import ImageOps
from tests.support import const, op, placeholder

F, I, L, B, D = map(np.dtype, ["float32", "int32", "int64", "bool", "float64"])  # noqa: E741
HALVES = [np.dtype("float16"), tfcy.dtypes.as_dtype("bfloat16")]
# The usual dtypes are listed several times, so that they are drawn more often.
FLOATS, INDICES = (F, F, F, D), (I, L)
SIGNED = (*INDICES, *INDICES, *map(np.dtype, ["int8", "int16"]))
INTEGERS = (*SIGNED, *map(np.dtype, ["uint8", "uint16", "uint32", "uint64"]))
WIDE, NUMBERS = (*FLOATS, *INDICES), (*FLOATS, *FLOATS, *INTEGERS)
DTYPES = (*NUMBERS, B, B, B)
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 16, 17, 33, 70]
_SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5, 41])

UNARY = {
    **dict.fromkeys(["Neg", "Abs", "Sign"], FLOATS + SIGNED),
    **dict.fromkeys(["Square", "Relu", "Relu6"], NUMBERS),
    **dict.fromkeys(["Sqrt", "Floor", "Ceil", "Rint", "Round", "LeakyRelu"], FLOATS),
    **dict.fromkeys(["IsNan", "IsInf", "IsFinite"], FLOATS),
    **dict.fromkeys(["Identity", "ZerosLike", "OnesLike", "StopGradient"], DTYPES),
    **{"LogicalNot": [B], "Invert": INTEGERS, "PopulationCount": INTEGERS},
}
FUNCTIONS = [
    *("Exp", "Expm1", "Log", "Log1p", "Tanh", "Sigmoid", "Erf", "Erfc", "Rsqrt", "Sin", "Cos"),
    *("Elu", "Selu", "Softplus", "Softsign", "Reciprocal", "Inv", "Softmax", "LogSoftmax", "Tan"),
    *("Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Lgamma", "Digamma"),
    *("Erfinv", "Ndtri"),
]
BINARY = {
    **dict.fromkeys(["AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "TruncateDiv"], NUMBERS),
    **dict.fromkeys(
        ["Maximum", "Minimum", "Less", "LessEqual", "Greater", "GreaterEqual"], NUMBERS
    ),
    **{"Mod": WIDE, "SquaredDifference": WIDE, "Pow": FLOATS + SIGNED},
    **dict.fromkeys(["Equal", "NotEqual"], DTYPES),
    **dict.fromkeys(["RealDiv", "DivNoNan", "MulNoNan", "Xdivy", "NextAfter"], FLOATS),
    **dict.fromkeys(["Atan2", "Xlogy", "Xlog1py"], FLOATS),
    **dict.fromkeys(["LogicalAnd", "LogicalOr"], (B,)),
    **dict.fromkeys(["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"], INTEGERS),
}
_ROUNDED = {"Pow", "Atan2", "Xlogy", "Xlog1py"}
# Which zero these give depends, in TensorFlow itself, on an element's place in its vector.
_EITHER_ZERO = {"Maximum", "Minimum", "Relu", "Relu6", "Max", "Min", "Sign", "DivNoNan", "MulNoNan"}
_EITHER_ZERO |= {"Xdivy", "Xlogy", "Xlog1py"}
EQUATIONS = [
    *("abc,cd->abd", "abc,cde->abde", "abcd,cde->abe", "aecd,abcd->acbe", "acbe,aecd->abcd"),
    *("ab,ab->a", "a,b->ab", "ab,bc->ca", "...a,ab->...b", "...ab,...bc->...ac", "abc,ad->d"),
    *("abc->cab", "abc->b", "a,a->", "aab->ab", "abb,bc->ac", "ab->abb"),
]


class Rejected(Exception):
    """The values that the graph has so far do not suit the op that was drawn."""


class RandomGraph(ImageOps):
    """A random graph of covered ops, with its feeds and its results.

    The results in `exact` must have TensorFlow's bits, and those in `rounded` need only be close.
    Only exact values feed further ops. A size of None is the batch size.
    """

    def __init__(self, random):
        self.random, self.graph = random, tfcy.Graph()
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.feeds, self.exact, self.rounded = [], [], []
        self._last = []  # exact results that must feed no further op
        for _ in range(random.randint(1, 2)):
            self.feed(random.choice([F, *DTYPES]), [None, *self.dims(random.randint(0, 3))])
        makers = [name for name in dir(self) if name.startswith("add_")]
        makers += ["add_unary", "add_binary"] * 3
        wanted = random.randint(1, 8)
        for _ in range(40):
            try:
                getattr(self, random.choice(makers))()
            except (Rejected, tfcy.errors.InvalidArgumentError):
                continue
            if not (wanted := wanted - 1):
                break
        # What is not fetched may be fused or written elsewhere.
        self.exact = [x for x in self.exact if not x.consumers() or random.random() < 0.2]
        self.exact += self._last

    def values(self, rows, single=None):
        """Return a value for each feed. That at position `single` has one row, to be broadcast."""
        return [
            self.array(x.dtype, [(1 if i == single else rows) if n is None else n for n in x.shape])
            for i, x in enumerate(self.feeds)
        ]

    def tensors(self):
        return [x for operation in self.graph.get_operations() for x in operation.outputs]

    def row_size(self):
        """Return about the most elements that a tensor has for each row."""
        sizes = [np.prod([n or 3 for n in x.shape]) for x in self.tensors() if None in x.shape]
        return max(50, *sizes)

    def array(self, dtype, shape):
        if dtype.kind in "biu":
            return np.asarray(self.numbers.integers(-3, 6, shape)).astype(dtype)
        values = np.asarray(self.numbers.normal(0, 3, shape))
        if self.numbers.random() < 0.4:
            values = np.where(
                self.numbers.random(shape) < 0.2, self.numbers.choice(_SPECIAL, shape), values
            )
        return values.astype(dtype)

    def dims(self, rank):
        return [self.random.choice(SIZES if rank < 3 else SIZES[:9]) for _ in range(rank)]

    def feed(self, dtype, shape):
        self.feeds.append(placeholder(self.graph, dtype, shape))
        self.exact.append(self.feeds[-1])
        return self.feeds[-1]

    def const(self, value, dtype=I):
        return const(self.graph, np.asarray(value, dtype), dtype)

    def pick(self, dtypes=DTYPES, least_rank=0):
        fitting = [x for x in self.exact if x.shape is not None and len(x.shape) >= least_rank]
        if not fitting:
            raise Rejected
        x = self.random.choice([*fitting, *fitting[-1:] * 3])
        return x if x.dtype in dtypes else self.cast(x, self.random.choice(dtypes))

    def cast(self, x, dtype):
        if x.dtype.kind == "f" and dtype in INTEGERS:  # C leaves a float beyond them undefined
            x = op("Abs", x) if dtype.kind == "u" else x
            fits = op("Less", op("Abs", x), self.const(min(np.iinfo(dtype).max, 1e9), x.dtype))
            x = op("SelectV2", fits, x, self.const(0, x.dtype))
        return op("Cast", x, DstT=dtype)

    def other(self, dtype, shape):
        """Return a value of this shape: an earlier one, a constant or a new feed."""
        earlier = [x for x in self.exact if (x.dtype, x.shape) == (dtype, tuple(shape))]
        if earlier and self.random.random() < 0.5:
            return self.random.choice(earlier)
        if None in shape or self.random.random() < 0.3:
            return self.feed(dtype, shape)
        return self.const(self.array(dtype, shape), dtype)

    def beside(self, x, dtype=None):
        """Return a value that broadcasts with `x`."""
        shape = [self.random.choice([n, n, n, 1]) for n in x.shape]
        return self.other(
            x.dtype if dtype is None else dtype, shape[self.random.randint(0, len(shape)) :]
        )

    def axis(self, x, extra=0):
        return self.random.randrange(-len(x.shape) - extra, len(x.shape) + extra)

    def keep(self, results, *, exact=True):
        for x in results if isinstance(results, list) else [results]:
            if x.shape is not None and np.prod([n or 7 for n in x.shape]) > 50_000:
                raise Rejected
            if x.dtype.kind == "f" and x.op.type in _EITHER_ZERO:
                x = op("AddV2", x, self.const(0, x.dtype))
            (self.exact if exact or x.dtype.kind != "f" else self.rounded).append(x)

    def whole(self, x):
        """Return small integers in place of floats. Their sums are exact in any order."""
        if x.dtype.kind != "f":
            return x
        return op(
            "SelectV2", op("IsFinite", x), op("Rint", op("Mod", x, self.const(4, x.dtype))), x
        )

    def unit(self, x):
        """Return signs in place of floats. Their products are exact in any order."""
        return op("Sign", x) if x.dtype.kind == "f" else x

    def keep_sum(self, x):
        self.keep(op("AddV2", x, self.const(0, x.dtype)))

    def add_unary(self):
        name = self.random.choice(list(UNARY))
        self.keep(op(name, self.pick(UNARY[name])))

    def add_function(self):
        x, name = self.pick(FLOATS, 1), self.random.choice(FUNCTIONS)
        # TensorFlow's erf of an infinite double is NaN, and its digamma is rough below 0.
        beyond = self.const(9, D) if (name, x.dtype) == ("Erf", D) else x
        x = op("SelectV2", op("IsFinite", x), op("Mod", x, self.const(30, x.dtype)), beyond)
        self.keep(op(name, op("Abs", x) if name == "Digamma" else x), exact=False)

    def add_half(self):
        """One op on halves is exact, since float32 has more than twice their bits."""
        x, half = self.pick([F]), self.random.choice(HALVES)
        self.keep(op("Cast", op("Cast", x, DstT=half), DstT=F))
        if x.shape.count(None) < 2:
            name = self.random.choice(["AddV2", "Sub", "Mul", "RealDiv", "Less", "Equal"])
            feed = placeholder(self.graph, half, x.shape)
            self.feeds.append(feed)
            y = op(name, feed, self.const(self.array(half, []), half))
            if y.dtype == half:  # the sign of a NaN is arbitrary
                y = op("SelectV2", op("IsNan", y), op("ZerosLike", y), y)
            self._last.append(y)

    def add_bitcast(self):
        x, dtype = self.pick(INTEGERS), self.random.choice(INTEGERS)
        if dtype.itemsize > x.dtype.itemsize:
            x = op("Pack", [x] * (dtype.itemsize // x.dtype.itemsize), axis=-1)
        self.keep(op("Bitcast", x, type=dtype))

    def add_clip(self):
        x = self.pick(WIDE)
        ends = (self.other(x.dtype, self.random.choice([[], x.shape])) for _ in range(2))
        self.keep_sum(op("ClipByValue", x, *ends))

    def add_fake_quantization(self):
        ends = (self.const(end, F) for end in sorted(self.numbers.normal(0, 3, 2)))
        bits = self.random.randint(2, 16)
        self.keep(op("FakeQuantWithMinMaxVars", self.pick([F]), *ends, num_bits=bits))

    def add_binary(self):
        name = self.random.choice(list(BINARY))
        x = self.pick(BINARY[name])
        operands = self.random.sample([x, self.beside(x)], 2)
        if (
            x.dtype.kind != "f"
            and name in ("Div", "FloorDiv", "FloorMod", "Mod", "Pow", "TruncateDiv")
            and self.random.random() < 0.9
        ):
            operands[1] = op("BitwiseOr", operands[1], self.const(1, x.dtype))
            operands[1] = op("Abs", operands[1]) if name == "Pow" else operands[1]
        self.keep(op(name, *operands), exact=name not in _ROUNDED)

    def add_cast(self):
        self.keep(self.cast(self.pick(), self.random.choice(DTYPES)))

    def add_select(self):
        x = self.pick()
        if self.random.random() < 0.7:
            return self.keep(op("SelectV2", self.beside(x, B), x, self.beside(x)))
        condition = self.other(B, x.shape[: self.random.choice([0, 1, 9])])
        return self.keep(op("Select", condition, x, self.other(x.dtype, x.shape)))

    def add_reduction(self):
        name = self.random.choice(["Sum", "Mean", "Max", "Min", "Prod", "All", "Any"])
        x = self.pick([B] if name[0] == "A" else NUMBERS, 1)
        axes = self.const(
            self.random.sample(range(len(x.shape)), self.random.randint(0, len(x.shape)))
        )
        x = self.unit(x) if name == "Prod" else self.whole(x) if name in ("Sum", "Mean") else x
        result = op(name, x, axes, keep_dims=self.random.random() < 0.5)
        if name in ("Sum", "Prod"):
            return self.keep_sum(result)
        return self.keep(result, exact=name != "Mean")

    def add_search(self):
        x = self.pick(NUMBERS, 1)
        name, dtype = self.random.choice(["ArgMax", "ArgMin"]), self.random.choice(INDICES)
        self.keep(op(name, x, self.const(self.axis(x)), output_type=dtype))

    def add_top_k(self):
        x = self.pick(NUMBERS, 1)
        self.keep(
            op(
                "TopKV2",
                op("AddV2", x, self.const(0, x.dtype)),
                self.const(self.random.randint(1, x.shape[-1] or 1)),
            )
        )

    def add_cumsum(self):
        x, flags = self.pick(NUMBERS, 1), [self.random.random() < 0.5 for _ in range(2)]
        axis = self.const(self.axis(x))
        name, x = self.random.choice([("Cumsum", self.whole(x)), ("Cumprod", self.unit(x))])
        self.keep_sum(op(name, x, axis, exclusive=flags[0], reverse=flags[1]))

    def add_product(self):
        x = self.pick(WIDE, 2)
        first, second = (self.random.random() < 0.3 for _ in range(2))
        matrix = [x.shape[-2 if first else -1], *self.dims(1)][:: -1 if second else 1]
        batch = [self.random.choice([n, 1]) for n in x.shape[:-2]] * (self.random.random() < 0.5)
        operands = self.whole(x), self.whole(self.other(x.dtype, batch + matrix))
        if len(x.shape) == 2:
            y = op("MatMul", *operands, transpose_a=first, transpose_b=second)
        else:
            y = op("BatchMatMulV2", *operands, adj_x=first, adj_y=second)
        if self.random.random() < 0.5:
            y = op("BiasAdd", y, self.other(x.dtype, y.shape[-1:]))
        self.keep_sum(op("Relu", y) if self.random.random() < 0.5 else y)

    def add_einsum(self):
        equation = self.random.choice(EQUATIONS)
        sizes = dict(zip("abcde.", self.dims(6), strict=True)) | {self.random.choice("a."): None}
        terms = equation.replace("...", ".").partition("->")[0].split(",")
        operands = [self.whole(self.other(F, [sizes[label] for label in term])) for term in terms]
        self.keep_sum(op("Einsum", operands, equation=equation))

    def add_reshape(self):
        x = self.pick(least_rank=1)
        shape, cut = op("Shape", x), self.random.randint(0, len(x.shape))
        head = op("Slice", shape, self.const([0]), self.const([cut]))
        tail = op("Slice", shape, self.const([cut]), self.const([-1]))
        merged = op("Prod", tail, self.const([0]), keep_dims=True)
        parts = self.random.choice(
            [[head, self.const([-1])], [merged, head], [self.const([-1, 1]), tail]]
        )
        self.keep(op("Reshape", x, op("ConcatV2", parts, self.const(0))))

    def add_axis(self):
        x = self.pick()
        if 1 in x.shape and self.random.random() < 0.5:
            return self.keep(op("Squeeze", x, squeeze_dims=[x.shape.index(1)]))
        return self.keep(op("ExpandDims", x, self.const(self.axis(x, 1))))

    def add_transpose(self):
        x = self.pick(least_rank=2)
        self.keep(
            op("Transpose", x, self.const(self.random.sample(range(len(x.shape)), len(x.shape))))
        )

    def add_slice(self):
        x, random = self.pick(least_rank=1), self.random
        count = random.randint(1, len(x.shape))
        begin, end = ([random.randint(-4, 4) for _ in range(count)] for _ in range(2))
        steps = [random.choice([1, 1, 1, 2, -1, -3]) for _ in range(count)]
        masks = {
            f"{name}_mask": sum((random.random() < chance) << i for i in range(count))
            for name, chance in (
                ("begin", 0.6),
                ("end", 0.6),
                ("shrink_axis", 0.15),
                ("new_axis", 0.1),
            )
        }
        masks["ellipsis_mask"] = (random.random() < 0.3) << random.randrange(count)
        self.keep(op("StridedSlice", x, *map(self.const, (begin, end, steps)), **masks))

    def add_split(self):
        x = self.pick(least_rank=1)
        axis = self.axis(x)
        kind = self.random.randrange(3)
        if kind == 0 and (x.shape[axis] or 9) < 6:
            self.keep(op("Unpack", x, axis=axis, num=x.shape[axis]))
        elif kind == 1:
            self.keep(op("Split", self.const(axis), x, num_split=self.random.randint(1, 3)))
        else:
            self.keep(op("SplitV", x, self.const([1, -1], L), self.const(axis), num_split=2))

    def add_concat(self):
        x = self.pick(least_rank=1)
        axis, shape = self.axis(x), list(x.shape)
        if self.random.random() < 0.3:
            return self.keep(op("Pack", [x, self.other(x.dtype, shape)], axis=self.axis(x, 1)))
        shape[axis] = self.random.choice([shape[axis], 0, *SIZES[:8]])
        parts = self.random.sample([x, self.other(x.dtype, shape)], 2)
        return self.keep(op("ConcatV2", parts, self.const(axis)))

    def add_repetition(self):
        x = self.pick()
        counts = [[self.random.randint(0, 2) for _ in range(2)] for _ in x.shape]
        kind = self.random.randrange(4)
        if kind == 0 and x.dtype != np.uint16:  # which TensorFlow cannot tile
            self.keep(op("Tile", x, self.const([a + 1 for a, _ in counts])))
        elif kind == 1 and x.shape:
            self.keep(op("PadV2", x, self.const(counts), self.other(x.dtype, [])))
        elif kind == 2:
            self.keep(op("BroadcastTo", self.beside(x), op("Shape", x)))
        else:
            self.keep(op("ReverseV2", x, self.const([i for i, (a, _) in enumerate(counts) if a])))

    def indices(self, shape, limit):
        indices = self.other(self.random.choice(INDICES), shape)
        return (
            indices
            if self.random.random() < 0.1
            else op("FloorMod", indices, self.const(limit or 1, indices.dtype))
        )

    def add_gather(self):
        x = self.pick(least_rank=1)
        axis = self.random.randrange(len(x.shape))
        batch = self.random.randint(0, axis)
        counts = self.random.choice([[], [None], self.dims(1), [2, 3]])
        indices = self.indices([*x.shape[:batch], *counts], x.shape[axis])
        if self.random.random() < 0.3:  # as Keras counts from the end, or nearly so
            zero, length = (self.const(n, indices.dtype) for n in (0, x.shape[axis] or 1))
            indices = op("Sub", indices, self.const(1, indices.dtype))
            indices = op(
                "SelectV2", op("Less", indices, zero), op("AddV2", indices, length), indices
            )
        self.keep(op("GatherV2", x, indices, self.const(axis), batch_dims=batch))

    def add_gather_nd(self):
        x = self.pick(least_rank=1)
        depth = self.random.randint(1, len(x.shape))
        limit = min(n or 1 for n in x.shape[:depth])
        self.keep(op("GatherNd", x, self.indices([self.random.choice([None, 3]), depth], limit)))

    def add_one_hot(self):
        x, dtype = self.pick([*INDICES, np.dtype("uint8")]), self.random.choice(DTYPES)
        depth, axis = (
            self.const(self.random.choice([1, 4, 19, 300])),
            self.random.randint(-1, len(x.shape)),
        )
        self.keep(op("OneHot", x, depth, self.other(dtype, []), self.other(dtype, []), axis=axis))

    def add_band(self):
        widths = (self.const(self.random.randint(-1, 2), L) for _ in range(2))
        self.keep(op("MatrixBandPart", self.pick(least_rank=2), *widths))

    def add_count(self):
        x = self.other(self.random.choice(INDICES), self.random.choice([[5], [None, 1], [None, 3]]))
        x = op("Abs", x) if self.random.random() < 0.9 else x
        none = self.const([], self.random.choice(WIDE))
        is_binary = self.random.random() < 0.5
        self.keep(op("DenseBincount", x, self.const(4, x.dtype), none, binary_output=is_binary))

    def add_sequence_reversal(self):
        x = self.pick(least_rank=2)
        batch, axis = self.random.sample(range(len(x.shape)), 2)
        lengths = self.indices([x.shape[batch]], (x.shape[axis] or 1) + 1)
        self.keep(op("ReverseSequence", x, lengths, batch_dim=batch, seq_dim=axis))

    def add_computed_index(self):
        x = self.pick(least_rank=2)
        begin = op("Pack", [self.const(0), self.other(I, [])])
        masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
        self.keep(
            op(
                "StridedSlice",
                x,
                begin,
                op("AddV2", begin, self.const(1)),
                self.const([1, 1]),
                **masks,
            )
        )

    def add_buckets(self):
        boundaries = sorted(self.numbers.integers(-6, 9, self.random.randint(1, 9)) / 2)
        self.keep(op("Bucketize", self.pick(WIDE), boundaries=boundaries))

    def add_sizes(self):
        x = self.pick(least_rank=1)
        size = op(
            "GatherV2",
            op("Shape", x),
            self.const(self.random.randrange(len(x.shape))),
            self.const(0),
        )
        name = self.random.choice(
            ["AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Maximum", "Minimum"]
        )
        size = op(name, size, self.const(self.random.randint(1, 3)))
        if self.random.random() < 0.5:
            dtype = self.random.choice(WIDE)
            bounds = self.const(0, dtype), op("Cast", size, DstT=dtype)
            self.keep(op("Range", *bounds, self.const(self.random.randint(1, 2), dtype)))
        else:
            self.keep([size, op("Fill", op("Pack", [size, self.const(2)]), op("Size", x))])
