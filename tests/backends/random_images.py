"""The ops on images that a `RandomGraph` may add. Any size but the channels may be free."""

import numpy as np

from tests.support import op

F = np.dtype("float32")
CHANNELS = [1, 2, 3, 4, 6, 16, 20, 70, 132]


class ImageOps:
    def images(self, channels=None):
        earlier = [x for x in self.exact if x.dtype == F and len(x.shape or ()) == 4 and x.shape[3]]
        if earlier and channels is None and self.random.random() < 0.6:
            return earlier[-1]
        sides = [self.random.choice([1, 2, 4, 5, 6, 8, 12, 13, 24]) for _ in range(2)]
        shape = [None, *sides, channels or self.random.choice(CHANNELS)]
        if self.random.random() < 0.3:
            shape[0], shape[self.random.randint(1, 2)] = self.random.randint(1, 2), None
        return self.feed(F, shape)

    def volumes(self):
        sides = [self.random.choice([1, 2, 4, 5, 7]) for _ in range(3)]
        return self.feed(F, [None, *sides, self.random.choice(CHANNELS[:-2])])

    def pair(self, *choices):
        return [1, self.random.choice(choices), self.random.choice(choices), 1]

    def padding(self, most=2):
        name = self.random.choice(["SAME", "SAME", "VALID", "EXPLICIT"])
        widths = [0, 0, *(self.random.randint(0, most) for _ in range(4)), 0, 0]
        return {"padding": name, "explicit_paddings": widths * (name == "EXPLICIT")}

    def kernel(self, *shape):
        """Return finite weights: TensorFlow's kernels differ in whether padding meets them."""
        taps = self.pair(1, 1, 2, 3, 3, 5)[1:3]
        return self.const(self.numbers.integers(-2, 3, [*taps, *shape]), F)

    def convolved(self, name, *inputs, **options):
        """Add a convolution of whole numbers, rounded if it may use Winograd's algorithm."""
        *taps, depth, filters = inputs[1].shape
        y = op(name, *inputs, **options)
        is_deep = len(taps) == 3 or max(depth, filters) >= 16
        return op("Rint", y) if is_deep and min(taps[-2:]) >= 3 else y

    def perhaps_padded(self, x):
        if self.random.random() < 0.7:
            return x
        widths = self.const([[0, 0], *self.numbers.integers(0, 3, (2, 2)), [0, 0]])
        return op("PadV2", x, widths, self.const(self.random.choice([0, 0, 2]), F))

    def keep_with_epilogue(self, y):
        y = op("AddV2", y, self.const(0, F))
        for _ in range(self.random.randint(0, 4)):
            name = self.random.choice(["AddV2", "Sub", "Mul", "RealDiv", "Relu", "Relu6", "Abs"])
            if name in ("Relu", "Relu6", "Abs"):
                y = op("AddV2", op(name, y), self.const(0, F))
                continue
            shape = self.random.choice([[], y.shape[3:], y.shape[3:], y.shape[1:], y.shape])
            other = y if None in shape else self.other(F, shape)
            y = op(name, *self.random.sample([y, other], 2))
        self.keep(y)

    def add_convolution(self):
        x = self.images()
        groups = self.random.choice([n for n in (1, 1, 1, 2, 3) if x.shape[3] % n == 0])
        kernel = self.kernel(x.shape[3] // groups, groups * self.random.choice(CHANNELS[:-1]))
        options = {"strides": self.pair(1, 1, 2, 3), "dilations": self.pair(1, 1, 1, 2)}
        x = self.perhaps_padded(self.whole(x))
        self.keep_with_epilogue(self.convolved("Conv2D", x, kernel, **options, **self.padding()))

    def add_volume_layer(self):
        """A stride is at most 2, since TensorFlow's kernels differ in where larger ones begin."""
        x, name = (
            self.volumes(),
            self.random.choice(["Conv3D", "transposed", "MaxPool3D", "patches"]),
        )
        taps = [self.random.randint(1, 3) for _ in range(3)]
        strides = [1, *(self.random.choice([1, 1, 2]) for _ in range(3)), 1]
        options = {"strides": strides, "padding": self.random.choice(["SAME", "SAME", "VALID"])}
        if name == "patches":
            return self.keep(op("ExtractVolumePatches", x, ksizes=[1, *taps, 1], **options))
        x = op("SelectV2", op("IsFinite", x), self.whole(x), self.const(0, F))
        if name == "MaxPool3D":
            return self.keep_sum(op(name, x, ksize=[1, *taps, 1], **options))
        shape = [*taps, x.shape[4], self.random.choice(CHANNELS[:-2])]
        kernel = self.const(self.numbers.integers(-2, 3, shape), F)
        y = self.convolved("Conv3D", x, kernel, **options)
        if name == "transposed":
            y = self.convolved("Conv3DBackpropInputV2", op("Shape", x), kernel, y, **options)
        return self.keep_sum(y)

    def add_channels_first(self):
        """Keep a layer's result with its channels first, for any other op to take."""
        x = self.whole(self.images())
        kernel = self.kernel(x.shape[3], self.random.choice(CHANNELS[:-3]))
        y = self.convolved("Conv2D", x, kernel, strides=[1] * 4, padding="SAME")
        self.keep_sum(op("Transpose", y, self.const([0, 3, 1, 2])))
        names = "unary binary select reduction reshape axis transpose slice split concat repetition"
        for name in self.random.sample(names.split(), 3):
            getattr(self, f"add_{name}")()

    def add_depthwise_convolution(self):
        x, stride = self.images(), self.random.randint(1, 2)
        kernel = self.kernel(x.shape[3], self.random.choice([1, 1, 2]))
        options = {"strides": [1, stride, stride, 1], **self.padding()}
        x = self.perhaps_padded(self.whole(x))
        self.keep_with_epilogue(op("DepthwiseConv2dNative", x, kernel, **options))

    def add_transposed_convolution(self):
        wanted = self.images(self.random.choice(CHANNELS[:-2]))
        kernel = self.kernel(wanted.shape[3], self.random.choice(CHANNELS[:-2]))
        options = {"strides": self.pair(1, 2, 2, 3), **self.padding()}
        x = self.convolved("Conv2D", self.whole(wanted), kernel, **options)
        self.keep_with_epilogue(
            self.convolved("Conv2DBackpropInput", op("Shape", wanted), kernel, x, **options)
        )

    def add_pooling(self):
        x, padding = self.perhaps_padded(self.images()), self.padding(1)
        options = {"ksize": self.pair(1, 2, 2, 3, 4), "strides": self.pair(1, 2, 3)}
        if self.random.random() < 0.6:
            return self.keep_with_epilogue(op("MaxPool", x, **options, **padding))
        name = padding["padding"].replace("EXPLICIT", "VALID")
        return self.keep(op("AvgPool", self.whole(x), **options, padding=name), exact=False)

    def add_resizing(self):
        x = self.images()
        size = self.const(self.pair(1, 2, 3, 7, 12, 25)[1:3])
        if self.random.random() < 0.5:
            size = op("Slice", op("Shape", x), self.const([1]), self.const([2]))
            size = op("Mul", size, self.const(self.pair(1, 2, 3)[1:3]))
        flag = self.random.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
        name = self.random.choice(["ResizeBilinear", "ResizeNearestNeighbor"])
        self.keep(op(name, x, size, **flag))

    def add_sampling(self):
        x, size = self.whole(self.images()), self.const(self.pair(1, 2, 3, 7, 12)[1:3])
        x = op("SelectV2", op("IsFinite", x), x, self.const(0, F))
        name = self.random.choice(["ResizeBicubic", "ResizeArea", "crop", "projection"])
        if name == "crop":
            boxes = self.const(self.numbers.uniform(-0.1, 1.1, (3, 4)), F)
            self.keep(op("CropAndResize", x, boxes, self.const([0] * 3), size))
        elif name == "projection":
            maps = self.const(self.numbers.normal(0, [1, 1, 3, 1, 1, 3, 0.01, 0.01], (1, 8)), F)
            self.keep(op("ImageProjectiveTransformV2", x, maps, size, interpolation="BILINEAR"))
        else:
            positive = op("AddV2", x, self.const(9, F))  # so that no sum cancels
            self.keep(op(name, positive, size), exact=False)

    def add_window(self):
        x, name = self.images(), self.random.choice(["Dilation2D", "patches", "MaxPoolWithArgmax"])
        options = {"strides": self.pair(1, 2, 3), "padding": self.random.choice(["SAME", "VALID"])}
        if name == "Dilation2D":
            self.keep_with_epilogue(
                op(name, x, self.kernel(x.shape[3]), rates=self.pair(1, 2), **options)
            )
        elif name == "patches":
            self.keep(
                op(
                    "ExtractImagePatches",
                    x,
                    ksizes=self.pair(1, 2, 3),
                    rates=self.pair(1, 2),
                    **options,
                )
            )
        else:
            self.keep(list(op(name, x, ksize=self.pair(1, 2, 3), **options)))

    def add_pixel_moves(self):
        x, side = self.images(), self.random.randint(2, 3)
        name = self.random.choice(["DepthToSpace", "SpaceToDepth", "MirrorPad", "SpaceToBatchND"])
        widths = self.numbers.integers(0, 3, (4, 2))
        if name == "MirrorPad":
            widths[[size in (None, 1) for size in x.shape]] = 0
            mode = self.random.choice(["REFLECT", "SYMMETRIC"])
            self.keep(op(name, x, self.const(widths), mode=mode))
        elif name == "SpaceToBatchND":
            block = self.const(self.pair(1, 2, 3)[1:3])
            blocks = op(name, x, block, self.const(widths[:2]))
            self.keep([blocks, op("BatchToSpaceND", blocks, block, self.const(widths[2:] // 2))])
        else:
            self.keep(op(name, x, block_size=side))
