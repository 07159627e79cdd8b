"""The kernels' arithmetic in NumPy. Every build must give exactly these bytes."""

import math

import numpy as np

from prefetchd.data.outlines import decode_counts


def resized(across, down, cubic, source, height, width):
    passes = [(0, down, height), (1, across, width)]
    for axis, placement, length in passes if abs(down.step) >= 1 else passes[::-1]:
        source = _mixed_rows(source.swapaxes(0, axis), placement, cubic, length).swapaxes(0, axis)
    return source


def _mixed_rows(source, axis, cubic, length):
    (step, start, reach), size, bits = axis, len(source), 14 if cubic else 8
    support = 2 * reach if cubic else reach
    count = min(math.ceil(2 * support), size)
    centres = (step * (np.arange(length) + 0.5) + (start - 0.5)).clip(-0.5, size - 0.5)
    rows = (np.floor(centres - support) + 1).clip(0, size - count) + np.arange(count)[:, None]
    parts = _filter(abs(rows - centres) * (1 / reach), cubic).cumsum(axis=0)
    weights = np.diff(np.floor(parts * (2**bits / parts[-1]) + 0.5), axis=0, prepend=0).astype(int)
    sums = (source[rows.astype(int)] * weights[..., None, None]).sum(axis=0)
    return ((sums + 2 ** (bits - 1)) >> bits).clip(0, 255).astype(np.uint8)


def _filter(x, cubic):
    if not cubic:
        return np.maximum(1 - x, 0)
    lobes = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.select([x < 1, x < 2], lobes)


def warped(matrix, source, height, width):
    xs, ys, places = np.arange(width), np.arange(height)[:, None], []
    for (a, b, c), size in zip((matrix[:3], matrix[3:]), source.shape[1::-1], strict=True):
        position = (np.rint((b * ys + c) * 65536) + np.rint(a * 65536) * xs).astype(int)
        position = position.clip(0, (size - 1) << 16)
        first = np.minimum(position >> 16, size - 2)
        places += [first, (position - (first << 16) + 256)[..., None] >> 9]
    x, right, y, below = places
    top, bottom = (
        source[row, x] * (128 - right) + source[row, x + 1] * right for row in (y, y + 1)
    )
    return (top - (((top - bottom) * below + 64) >> 7) + 64) >> 7


def changed_hsv(turn, gains, offsets, bgr, image):
    single, tiny = np.float32, np.float32(1e-10)
    red, green, blue = image.astype(single).transpose(2, 0, 1)
    high, low = single(image.max(axis=2)), single(image.min(axis=2))
    chroma = high - low
    from_red = (chroma - low + green + blue - red + single(4 * bgr) * tiny) / (chroma + tiny)
    hue = np.copysign(from_red, green - blue)
    saturation = (chroma / (high + tiny) * single(gains[0]) + single(offsets[0] / 255)).clip(0, 1)
    value = (high * single(gains[1]) + single(offsets[1])).clip(0, 255)
    channels = []
    for channel_hue in (0, 2, -2):
        turned = hue + single(math.remainder((-turn if bgr else turn) - channel_hue, 6))
        share = (2 - abs(3 - abs(turned))).clip(0, 1)
        channels.append(value + single(0.5) - value * saturation * share)
    return np.stack(channels, axis=2).astype(np.uint8)


def painted_runs(text, width, height):
    counts = decode_counts(text.decode())
    return np.repeat(np.arange(len(counts)) % 2, counts).reshape(width, height).T
