import torch
from fuzzing.draw import EXTREMES

from ascend_ops.meta.checks import FLOATS


def deform_conv2d(draw):
    dtype, pair = draw.choice(FLOATS), lambda *values: [draw.choice(values) for _ in range(2)]
    groups, offset_groups = pair(1, 1, 1, 2, 3, 5)
    channels = groups * offset_groups * draw.choice([1, 1, 2, 3, 9])
    channels = draw.choice([70, 133]) if channels == 1 and draw.random() < 0.5 else channels
    images, outputs = draw.size(3) % 4, groups * (draw.size() % 12)
    kernel, stride, padding, dilation = pair(1, 2, 3), pair(1, 1, 2), pair(0, 1, 3), pair(1, 1, 2)
    sides = [draw.size(12) % 16 for _ in range(2)]
    plane = [
        max((side + 2 * pad - gap * (size - 1) - 1) // step + 1, 1)
        for side, pad, gap, size, step in zip(sides, padding, dilation, kernel, stride, strict=True)
    ]
    taps = offset_groups * kernel[0] * kernel[1]
    offset = draw.sprinkled(
        torch.randn(images, 2 * taps, *plane) * draw.choice([0, 1, 4]), EXTREMES
    )
    # Finite, since the order of a sum decides between an infinity and NaN once it is a factor.
    mask = draw.scattered(torch.rand(images, taps, *plane).to(draw.choice(FLOATS)))
    return (
        draw.values([images, channels, *sides], dtype),
        draw.scattered(offset.to(draw.choice(FLOATS))),
        draw.values([outputs, channels // groups, *kernel], dtype),
        draw.choice([None, draw.values([outputs], dtype)]),
        draw.choice([None, mask]),
        stride,
        padding,
        dilation,
    )


def deform_conv2d_backward(draw):
    input, offset, weight, _, mask, *steps = deform_conv2d(draw)
    grad = draw.values([len(input), len(weight), *offset.shape[2:]], input.dtype)
    wanted = [like is not None and draw.random() < 0.8 for like in (input, offset, weight, mask)]
    return grad, input, offset, weight, mask, *steps, wanted
