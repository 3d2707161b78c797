"""What each of two processes checks: `python -m graphs.ranks RANK FOLDER DEVICE BACKEND`.

Inputs and expected values are made on the CPU. Rank r works on DEVICE, or on `npu:r`.
"""

import contextlib
import copy
import itertools
import json
import sys
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from graphs.helpers import Call, as_tuple, random_boxes, random_corners
from graphs.models import detector, detector_inputs
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel

import ascend_ops
from ascend_ops.testing import TABLE
from ascend_ops.testing.rows.points_in_boxes import scene
from ascend_ops.testing.verify import trainable

RANKS = 2
WHOLE = Replicate()
CHECKS = {}
assert_close = partial(torch.testing.assert_close, check_device=False)


def on_each_rank(run):
    CHECKS[run.__name__] = run
    return run


def distribute(tensor, mesh, placement):
    local = tensor.detach().to(mesh.device_type)
    if placement == Partial():  # shares that add up exactly, though neither is the value
        share = local * (2 if dist.get_rank() else -1)
        spread = DTensor.from_local(share, mesh, [placement])
    else:
        spread = distribute_tensor(local, mesh, [placement], src_data_rank=None)
    return spread.requires_grad_(tensor.requires_grad)


def placements_of(tensor):
    return [WHOLE, Partial(), *map(Shard, range(tensor.dim()))]


def check(mesh, function, inputs, free, every_placement=None):
    """Under every placement, values and gradients equal those of one process.

    `free` maps the input placements that need no communication to the results' placement.
    """
    expected = as_tuple(function(*inputs))
    trained = [i for i, x in enumerate(inputs) if x.requires_grad]
    ends = [y for y in expected if y.requires_grad]
    weights = [torch.randn_like(y) for y in ends]
    for placements in every_placement or itertools.product(*map(placements_of, inputs)):
        spread = [distribute(x, mesh, p) for x, p in zip(inputs, placements, strict=True)]
        with CommDebugMode() if placements in free else contextlib.nullcontext() as traffic:
            results = as_tuple(function(*spread))
        if placements in free:
            assert traffic.get_total_counts() == 0, placements
            assert {y.placements for y in results} == {(free[placements],)}, placements
        assert_close([y.full_tensor() for y in results], list(expected))
        if weights:
            grads = torch.autograd.grad(
                [y for y in results if y.requires_grad],
                [spread[i] for i in trained],
                [distribute(w, mesh, WHOLE) for w in weights],
            )
            assert_close(
                [grad.full_tensor() for grad in grads],
                torch.autograd.grad(ends, [inputs[i] for i in trained], weights, True),
            )


def check_row(row, mesh):
    """Each tensor in each of its placements while the others are whole, and all sharded."""
    for call in row.examples():
        # A view's integer tensors hold sizes, which every rank needs as they are.
        tensors, module = trainable(row, call)[0].tensors, row.module(call)
        floats = [i for i, x in enumerate(tensors) if x.is_floating_point()]
        inputs = [tensors[i] for i in floats]

        def function(*given, tensors=tensors, floats=floats, module=module):
            given = dict(zip(floats, given, strict=True))
            device = given[floats[0]].device
            others = [x.to(device) for x in tensors]
            if isinstance(given[floats[0]], DTensor) and not row.view:
                others = [distribute(x, mesh, WHOLE) for x in others]
            return module(*(given.get(i, x) for i, x in enumerate(others)))

        if "dtensor" in row.refuses:
            with pytest.raises(NotImplementedError, match=row.name):
                function(*(distribute(x, mesh, WHOLE) for x in inputs))
            continue
        alone = [
            tuple(placement if x is chosen else WHOLE for x in inputs)
            for chosen in inputs
            for placement in placements_of(chosen)
        ]
        together = tuple(placements_of(x)[-1] for x in inputs)
        check(mesh, function, inputs, {}, dict.fromkeys([*alone, together]))


CHECKS |= {f"row of {row}": partial(check_row, row) for row in TABLE}


def check_pooling(mesh, pool):
    free = {(Shard(1), WHOLE): Shard(1), (WHOLE, Shard(0)): Shard(0)}
    x = torch.randn(2, 5, 8, 9)  # 5 channels and 7 boxes make uneven shards
    for bins, grad in [((2, 3), True), ((3, 2), False)]:
        inputs = x.clone().requires_grad_(grad), random_boxes(7, 2, 16)
        check(mesh, lambda x, boxes, bins=bins: pool(x, boxes, bins, 0.5), inputs, free)
    for count in (1, 0):  # fewer boxes than ranks
        inputs = x.clone().requires_grad_(), random_boxes(count, 2, 16)
        check(mesh, lambda x, boxes: pool(x, boxes, 2), inputs, {})

    # Gradients that arrive sharded, as the next layer gives them.
    plain, boxes = x.requires_grad_(), random_boxes(7, 2, 8)
    (expected,) = torch.autograd.grad(pool(plain, boxes, 2).square().sum(), plain)
    for placements in free:
        x, spread_boxes = map(distribute, (plain, boxes), [mesh] * 2, placements)
        pool(x, spread_boxes, 2).square().sum().backward()
        assert_close(x.grad.full_tensor(), expected)


@on_each_rank
def roi_pool(mesh):
    check_pooling(mesh, ascend_ops.roi_pool)


@on_each_rank
def roi_align(mesh):
    check_pooling(mesh, ascend_ops.roi_align)


@on_each_rank
def multi_scale_roi_align(mesh):
    def pool(x, boxes):
        features, scales = [x, x[:, :, :4].tanh()], [0.5, 0.25]
        return ascend_ops.multi_scale_roi_align(features, boxes, 2, scales, canonical_scale=20)

    free = {(Shard(1), WHOLE): Shard(1), (WHOLE, Shard(0)): Shard(0)}
    x = torch.randn(2, 5, 8, 9, requires_grad=True)  # 5 channels and 7 boxes make uneven shards
    boxes = random_boxes(7, 2, 16)
    check(mesh, pool, (x, boxes), free, free)
    check(mesh, pool, (x, boxes[:1]), {}, free)  # fewer boxes than ranks

    (expected,) = torch.autograd.grad(pool(x, boxes).square().sum(), x)
    for placements in free:  # gradients then arrive sharded
        spread, spread_boxes = map(distribute, (x, boxes), [mesh] * 2, placements)
        pool(spread, spread_boxes).square().sum().backward()
        assert_close(spread.grad.full_tensor(), expected)


@on_each_rank
def nms(mesh):
    inputs = random_corners(31, 10), torch.rand(31), torch.randint(3, (31,)).float()
    check(mesh, lambda *args: ascend_ops.nms(*args, 0.2), inputs[:2], {(WHOLE, WHOLE): WHOLE})
    check(mesh, lambda *args: ascend_ops.batched_nms(*args, 0.2), inputs, {})


@on_each_rank
def padded_nms(mesh):
    inputs = random_corners(33, 10).view(3, 11, 4), torch.rand(3, 11), torch.arange(11.0) % 2
    free = {(Shard(0), Shard(0), WHOLE): Shard(0)}
    check(
        mesh, lambda b, s, idxs: ascend_ops.padded_nms(b, s, 0.2, 9, idxs), inputs, free, list(free)
    )


@on_each_rank
def multiclass_nms(mesh):
    boxes, scores = random_corners(21, 10).view(3, 7, 4), torch.rand(3, 7, 2)
    inputs, free = (
        (boxes.requires_grad_(), scores.requires_grad_()),
        {(Shard(0), Shard(0)): Shard(0)},
    )
    check(mesh, lambda *args: ascend_ops.multiclass_nms(*args, 0.2, 12), inputs, free, list(free))


@on_each_rank
def complex_(mesh):
    inputs = torch.randn(3, 1, 5, requires_grad=True), torch.randn(4, 5, requires_grad=True)
    free = {
        (Shard(0), WHOLE): Shard(0),
        (WHOLE, Shard(0)): Shard(1),
        (Shard(2), Shard(1)): Shard(2),
    }
    check(mesh, ascend_ops.complex, inputs, free)


@on_each_rank
def var_mean(mesh):
    x = torch.randn(5, 5, 5, requires_grad=True)  # a cube, so that only `dim` tells calls apart
    for dim, keepdim, kept in [
        (0, False, {1: 0, 2: 1}),
        (-2, False, {0: 0, 2: 1}),
        ((0, 1), True, {2: 2}),
        (None, False, {}),
    ]:
        free = {(Shard(before),): Shard(after) for before, after in kept.items()}
        check(mesh, lambda x, d=dim, k=keepdim: ascend_ops.var_mean(x, d, keepdim=k), [x], free)


@on_each_rank
def points_in_boxes(mesh):
    inputs = scene(3, 9, 5)
    free = {(Shard(0), Shard(0)): Shard(0), (Shard(1), Replicate()): Shard(1)}
    by_box = {(Replicate(), Shard(1)): Shard(2)}
    check(mesh, ascend_ops.points_in_boxes, inputs, free | by_box, free | by_box)
    check(mesh, partial(ascend_ops.points_in_boxes, first=True), inputs, free, free | by_box)


@on_each_rank
def paste_masks(mesh):
    inputs = torch.rand(3, 1, 4, 4, requires_grad=True), random_corners(3, 8)
    free = {(Shard(0), Shard(0)): Shard(0)}
    check(mesh, lambda *args: ascend_ops.paste_masks(*args, (9, 8)), inputs, free, free)


@on_each_rank
def sigmoid_focal_loss(mesh):
    x, rows, classes = torch.randn(4, 3, requires_grad=True), (Shard(0),) * 2, (Shard(1),) * 2
    for reduction, result in ("none", Shard(0)), ("sum", Partial()), ("mean", Partial("avg")):
        loss = partial(ascend_ops.sigmoid_focal_loss, reduction=reduction)
        check(mesh, loss, (x, torch.rand(4, 3)), {rows: result}, [rows, classes])
        check(mesh, loss, (x, torch.arange(4)), {rows: result}, [rows, (Shard(1), WHOLE)])


@on_each_rank
def scatter_rows(mesh):
    inputs = torch.randn(5, 3, requires_grad=True), torch.tensor([2, 0, -1, 2, 0])
    by_channel, by_row = (Shard(1), WHOLE), (Shard(0), Shard(0))
    for reduce in "sum", "mean", "max":
        free = {by_channel: Shard(1)} | ({by_row: Partial()} if reduce == "sum" else {})
        scatter = partial(ascend_ops.scatter_rows, groups=4, reduce=reduce)
        check(mesh, scatter, inputs, free, [by_channel, by_row])


@on_each_rank
def bev_pool(mesh):
    def without_depth(features, *indices):
        return ascend_ops.bev_pool(None, features, None, *indices, 4)

    tables = torch.randn(4, requires_grad=True), torch.randn(2, 3, requires_grad=True)
    inputs = *tables, *torch.tensor([[3, 0, 1, 1, 2], [0, 1, 1, 0, 1], [2, 0, -1, 2, 0]])
    free = {(WHOLE, Shard(1), *[WHOLE] * 3): Shard(1), (WHOLE, WHOLE, *[Shard(0)] * 3): Partial()}
    check(mesh, partial(ascend_ops.bev_pool, cells=4), inputs, free, [*free, (Shard(0),) * 5])
    free = {(Shard(1), WHOLE, WHOLE): Shard(1)}
    check(mesh, without_depth, (tables[1], *inputs[3:]), free, free)


@on_each_rank
def unsqueeze(mesh):
    free = {(Shard(0),): Shard(0), (Shard(1),): Shard(2)}
    x = torch.randn(3, 5, requires_grad=True)
    check(mesh, lambda x: ascend_ops.unsqueeze(x, (-1, 1)), [x], free)


@on_each_rank
def reshape(mesh):
    x = torch.randn(3, 4, 6, 5, requires_grad=True)
    for shape, kept in [
        ((0, -1, 5), {0: 0, 3: 2}),
        ((12, 6, 5), {2: 1, 3: 2}),
        (torch.tensor([0, 0, 3, -1]), {0: 0, 1: 1}),
        ((5, 72), {}),
        ((3, 2, 1, 60), {0: 0, 1: 1}),
    ]:
        free = {(Shard(before),): Shard(after) for before, after in kept.items()}
        check(mesh, lambda x, s=shape: ascend_ops.reshape(x, s, allowzero=False), [x], free)

    spread = distribute(x, mesh, WHOLE)  # a gradient whose shards cannot take the input's shape
    ascend_ops.reshape(spread, (5, 72)).backward(distribute(x.detach().view(5, 72), mesh, Shard(1)))
    assert_close(spread.grad.full_tensor(), x)


def head(x, boxes):
    pooled = ascend_ops.roi_pool(x, boxes, 2) + ascend_ops.roi_align(x, boxes, 2)
    variance, mean = ascend_ops.var_mean(ascend_ops.reshape(pooled, (0, 0, -1), allowzero=False), 2)
    return ascend_ops.unsqueeze(variance + mean, 0)


@on_each_rank
def compiled_and_inference_mode(mesh):
    x, boxes = torch.randn(2, 6, 8, 9, requires_grad=True), random_boxes(4, 2, 8)
    expected = head(x, boxes)
    spread = distribute(x, mesh, Shard(1)), distribute(boxes, mesh, WHOLE)
    result = torch.compile(head, backend="aot_eager", fullgraph=True)(*spread)
    assert_close(result.full_tensor(), expected)
    result.sum().backward()
    assert_close(spread[0].grad.full_tensor(), torch.autograd.grad(expected.sum(), x)[0])
    with torch.inference_mode():
        spread = distribute(x.clone(), mesh, Shard(3)), distribute(boxes, mesh, Shard(0))
        assert_close(head(*spread).full_tensor(), expected)


def check_ddp(model, batches, device):
    def loss(module, batch):
        return sum(y.square().mean() for y in as_tuple(module(*batch)))

    alone, parallel = copy.deepcopy(model), DistributedDataParallel(model.to(device))
    for _ in range(2):  # the second step fails if the first left a parameter without a gradient
        loss(parallel, [x.to(device) for x in batches[dist.get_rank()]]).backward()
        (sum(loss(alone, batch) for batch in batches) / RANKS).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])


class Head(Call):
    def __init__(self):
        super().__init__(head)
        self.conv = torch.nn.Conv2d(3, 4, 1)

    def forward(self, image, boxes):
        return self.function(self.conv(image), boxes)


@on_each_rank
def ddp(mesh):
    batches = [detector_inputs(2, 20, 24, 5), detector_inputs(1, 30, 22, 3)]
    check_ddp(Head(), batches, mesh.device_type)
    check_ddp(ascend_ops.onnx.load(detector(13)), batches, mesh.device_type)


def main(rank, folder, names, device, backend):
    torch.set_num_threads(1)
    if device != "cpu":
        torch.get_device_module(device).set_device(rank)
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=RANKS, timeout=timedelta(seconds=120)
    )
    mesh, failures = init_device_mesh(device, (RANKS,)), {}
    for name in names.split(","):
        torch.manual_seed(0)
        try:
            CHECKS[name](mesh)
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
