"""The bits of integers."""

from tfcy.ops._makers import binary, unary

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

invert = unary("invert", "Invert", "Flip every bit.")
bitwise_and = binary("bitwise_and", "BitwiseAnd", "Keep the bits that both have.")
bitwise_or = binary("bitwise_or", "BitwiseOr", "Keep the bits that either has.")
bitwise_xor = binary("bitwise_xor", "BitwiseXor", "Keep the bits that exactly one has.")
left_shift = binary("left_shift", "LeftShift", "Return x << y.")
right_shift = binary("right_shift", "RightShift", "Return x >> y, which keeps the sign.")
