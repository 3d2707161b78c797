"""What MMCV's CUDA kernels compute, one value at a time, in plain torch and Shapely."""

import itertools
import math

import shapely
import torch
from torch.nn import functional as F


def sample(image, y, x):
    """[C] from [C, H, W], by RoI align's rule for borders."""
    y, x = torch.as_tensor(y, dtype=image.dtype), torch.as_tensor(x, dtype=image.dtype)
    _, height, width = image.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return image[:, 0, 0] * 0
    down = (1 - (torch.arange(height) - y.clamp(0, height - 1)).abs()).clamp(min=0)
    across = (1 - (torch.arange(width) - x.clamp(0, width - 1)).abs()).clamp(min=0)
    return image @ across @ down


def pooled(features, rois, bins, pool_bin):
    cells = itertools.product(range(len(rois)), range(bins[0]), range(bins[1]))
    values = [pool_bin(features[int(rois[k, 0])], k, i, j) for k, i, j in cells]
    return torch.stack(values).view(len(rois), *bins, -1).permute(0, 3, 1, 2)


def spread(side, bins, index, ratio):
    """A bin's samples, from the start of its box."""
    count = ratio or math.ceil(side / bins)
    return [(index + (n + 0.5) / count) * side / bins for n in range(count)]


def roi_align(features, rois, bins, scale, ratio, mode, aligned, offset=None, gamma=0):
    def pool_bin(image, k, i, j):
        x1, y1, x2, y2 = (rois[k, 1:] * scale - 0.5 * aligned).tolist()
        width, height = (side if aligned else max(side, 1) for side in (x2 - x1, y2 - y1))
        if offset is not None:
            x1, y1 = (
                x1 + gamma * width * offset[k, 0, i, j],
                y1 + gamma * height * offset[k, 1, i, j],
            )
        places = itertools.product(
            spread(height, bins[0], i, ratio), spread(width, bins[1], j, ratio)
        )
        samples = torch.stack([sample(image, y1 + y, x1 + x) for y, x in places])
        return samples.mean(0) if mode == "avg" else samples.max(0)[0]

    return pooled(features, rois, bins, pool_bin)


def roi_align_rotated(features, rois, bins, scale, ratio, aligned, clockwise):
    def pool_bin(image, k, i, j):
        x, y, width, height = (rois[k, 1:5] * scale).tolist()
        x, y, angle = x - 0.5 * aligned, y - 0.5 * aligned, rois[k, 5] * (-1 if clockwise else 1)
        width, height = (side if aligned else max(side, 1) for side in (width, height))
        cos, sin, samples = math.cos(angle), math.sin(angle), []
        for v in spread(height, bins[0], i, ratio):
            for u in spread(width, bins[1], j, ratio):
                du, dv = u - width / 2, v - height / 2
                samples.append(sample(image, y + dv * cos - du * sin, x + dv * sin + du * cos))
        return torch.stack(samples).mean(0)

    return pooled(features, rois, bins, pool_bin)


def riroi_align_rotated(features, rois, bins, scale, ratio, orientations, clockwise):
    boxes = []
    plain = roi_align_rotated(features, rois, bins, scale, ratio, False, clockwise)
    for runs, angle in zip(
        plain.unflatten(1, (-1, orientations)), rois[:, 5].tolist(), strict=True
    ):
        whole, part = divmod(angle * orientations / math.tau, 1)
        boxes.append(runs.roll(int(whole), 1).lerp(runs.roll(int(whole) - 1, 1), part))
    return torch.stack(boxes).flatten(1, 2)


def roi_pool(features, rois, bins, scale):
    def span(low, high, count, index):
        low, step = low * scale, (high + 1 - low) * scale / count
        ends = math.floor(index * step + low), math.ceil((index + 1) * step + low)
        return slice(*(max(end, 0) for end in ends)) if step > 0 else slice(0)

    def pool_bin(image, k, i, j):
        x1, y1, x2, y2 = rois[k, 1:].tolist()
        pixels = image[:, span(y1, y2, bins[0], i), span(x1, x2, bins[1], j)].flatten(1)
        return pixels.amax(1) if pixels.numel() else pixels.sum(1)

    return pooled(features, rois, bins, pool_bin)


def deform_conv2d(features, offset, mask, weight, stride, padding):
    """One group of each kind. Offsets and masks are read in order, whatever their shape."""
    images, _, height, width = features.shape
    size = F.conv2d(features, weight, None, stride, padding).shape[2:]
    taps = list(itertools.product(*map(range, weight.shape[2:])))
    offset = offset.flatten(1)[:, : 2 * len(taps) * size.numel()].view(images, -1, 2, *size)
    mask = mask.flatten(1)[:, : len(taps) * size.numel()].view(images, -1, 1, *size)
    padded, output = F.pad(features, [1] * 4), 0
    for tap, (i, j) in enumerate(taps):
        y = torch.arange(size[0])[:, None] * stride - padding + i + offset[:, tap, 0]
        x = torch.arange(size[1]) * stride - padding + j + offset[:, tap, 1]
        inside = (y > -1) & (y < height) & (x > -1) & (x < width)
        y, x = y * inside, x * inside
        top, left, values = y.floor().long(), x.floor().long(), 0
        for (row, a), (column, b) in itertools.product(
            [(top, top + 1 - y), (top + 1, y - top)], [(left, left + 1 - x), (left + 1, x - left)]
        ):
            pixels = padded[torch.arange(images)[:, None, None], :, row + 1, column + 1]
            values = values + pixels * (a * b * inside)[..., None]
        output = output + (values @ weight[:, :, i, j].T).permute(0, 3, 1, 2) * mask[:, tap]
    return output


def deformable_attention(value, shapes, starts, locations, weights):
    images, _, heads, depth = value.shape
    output = 0
    for level, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        maps = value[:, start : start + height * width].permute(0, 2, 3, 1)
        grid = locations[:, :, :, level].transpose(1, 2).flatten(0, 1) * 2 - 1
        samples = F.grid_sample(maps.reshape(-1, depth, height, width), grid, align_corners=False)
        samples = samples.unflatten(0, (images, heads))
        output = output + torch.einsum("nhdqp,nqhp->nqhd", samples, weights[:, :, :, level])
    return output.flatten(2)


def carafe(features, masks, kernel, groups, scale):
    images, _, height, width = features.shape
    windows = F.unfold(features, kernel, padding=kernel // 2).view(images, -1, height, width)
    windows = F.interpolate(windows, scale_factor=scale).unflatten(1, (groups, -1, kernel**2))
    return (windows * masks.unflatten(1, (groups, 1, -1))).sum(3).flatten(1, 2)


def rectangle(x, y, width, height, angle):
    """With MMCV's clockwise angle: from x towards y."""
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return shapely.affinity.rotate(upright, angle, use_radians=True)


def rotated_feature_align(features, boxes, scale, points):
    added = []
    for n, i, j in itertools.product(*map(range, boxes.shape[:3])):
        y, x, width, height = (boxes[n, i, j, :4] * scale).tolist()
        corners = rectangle(x, y, width, height, boxes[n, i, j, 4].item()).exterior.coords[:4]
        added.append(sum(sample(features[n], y, x) for x, y in [(x, y), *corners][:points]))
    return features + torch.stack(added).view(*boxes.shape[:3], -1).permute(0, 3, 1, 2)


def active_rotated_filter(weight, indices):
    sources = indices.flatten(0, 2).T.argsort(1)
    turned = torch.stack([weight.flatten(2)[..., source] for source in sources], 1)
    return turned.reshape(len(weight) * len(sources), -1, *weight.shape[3:])


def sigmoid_focal_loss(logits, labels, gamma, alpha):
    p, is_positive = logits.sigmoid(), labels[:, None] == torch.arange(logits.shape[1])
    positive, negative = (1 - p) ** gamma * p.log(), p**gamma * (1 - p).log()
    return -torch.where(is_positive, alpha * positive, (1 - alpha) * negative)


def overlap(first, second, mode="iou"):
    return (first & second).area / (first if mode == "iof" else first | second).area


def overlaps(shape_of, rows1, rows2, mode="iou", second_shape_of=None):
    first = [shape_of(*row) for row in rows1.tolist()]
    second = [(second_shape_of or shape_of)(*row) for row in rows2.tolist()]
    return rows1.new_tensor([[overlap(a, b, mode) for b in second] for a in first])


def hull(*coordinates):
    return shapely.MultiPoint(
        list(zip(coordinates[::2], coordinates[1::2], strict=True))
    ).convex_hull


def giou(first, second):
    union = first | second
    return overlap(first, second) - 1 + union.area / union.convex_hull.area


def slopes(function, rows):
    """Of a function that gives a value for each row, by each column, from central differences."""
    steps = 1e-6 * torch.eye(rows.shape[-1], dtype=torch.float64)
    return torch.stack([(function(rows + h) - function(rows - h)) / 2e-6 for h in steps], -1)


def greedy(ious, scores, threshold):
    kept = []
    for index in scores.argsort(descending=True).tolist():
        if all(ious[index, other] <= threshold for other in kept):
            kept.append(index)
    return kept


def soft_nms(ious, scores, factor, min_score):
    left, taken = dict(enumerate(scores.tolist())), {}
    while left:
        best = max(left, key=left.get)
        taken[best] = left.pop(best)
        left = {i: score * factor(ious[best, i].item()) for i, score in left.items()}
        left = {i: score for i, score in left.items() if score >= min_score}
    return taken
