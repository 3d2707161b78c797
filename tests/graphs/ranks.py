"""What each of two gloo processes checks. `test_distributed.py` runs it as a script."""

import contextlib
import copy
import itertools
import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from graphs.helpers import Call, as_tuple, random_boxes, random_corners
from graphs.models import detector, detector_inputs
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import ascend_ops

RANKS = 2
WHOLE = Replicate()


def distribute(tensor, mesh, placement):
    if placement == Partial():  # shares that add up exactly, though neither is the value
        share = tensor.detach() * (2 if dist.get_rank() else -1)
        spread = DTensor.from_local(share, mesh, [placement])
    else:
        spread = distribute_tensor(tensor.detach(), mesh, [placement], src_data_rank=None)
    return spread.requires_grad_(tensor.requires_grad)


def placements_of(tensor):
    return [WHOLE, Partial(), *map(Shard, range(tensor.dim()))]


def check(mesh, function, inputs, free):
    """Under every placement, values and gradients equal those of one process.

    `free` maps the input placements that need no communication to the results' placement.
    """
    expected = as_tuple(function(*inputs))
    trained = [i for i, x in enumerate(inputs) if x.requires_grad]
    weights = [torch.randn_like(y) for y in expected if y.requires_grad]
    for placements in itertools.product(*map(placements_of, inputs)):
        spread = [distribute(x, mesh, p) for x, p in zip(inputs, placements, strict=True)]
        with CommDebugMode() if placements in free else contextlib.nullcontext() as traffic:
            results = as_tuple(function(*spread))
        if placements in free:
            assert traffic.get_total_counts() == 0, placements
            assert {y.placements for y in results} == {(free[placements],)}, placements
        assert_close([y.full_tensor() for y in results], list(expected))
        if weights:
            grads = torch.autograd.grad(
                results, [spread[i] for i in trained], [distribute(w, mesh, WHOLE) for w in weights]
            )
            assert_close(
                [grad.full_tensor() for grad in grads],
                torch.autograd.grad(expected, [inputs[i] for i in trained], weights, True),
            )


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


def roi_pool(mesh):
    check_pooling(mesh, ascend_ops.roi_pool)


def roi_align(mesh):
    check_pooling(mesh, ascend_ops.roi_align)


def nms(mesh):
    inputs = random_corners(31, 10), torch.rand(31), torch.randint(3, (31,)).float()
    check(mesh, lambda *args: ascend_ops.nms(*args, 0.2), inputs[:2], {(WHOLE, WHOLE): WHOLE})
    check(mesh, lambda *args: ascend_ops.batched_nms(*args, 0.2), inputs, {})


def complex_(mesh):
    inputs = torch.randn(3, 1, 5, requires_grad=True), torch.randn(4, 5, requires_grad=True)
    free = {
        (Shard(0), WHOLE): Shard(0),
        (WHOLE, Shard(0)): Shard(1),
        (Shard(2), Shard(1)): Shard(2),
    }
    check(mesh, ascend_ops.complex, inputs, free)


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


def unsqueeze(mesh):
    free = {(Shard(0),): Shard(0), (Shard(1),): Shard(2)}
    x = torch.randn(3, 5, requires_grad=True)
    check(mesh, lambda x: ascend_ops.unsqueeze(x, (-1, 1)), [x], free)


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


def check_ddp(model, batches):
    def loss(module, batch):
        return sum(y.square().mean() for y in as_tuple(module(*batch)))

    alone, parallel = copy.deepcopy(model), DistributedDataParallel(model)
    for _ in range(2):  # the second step fails if the first left a parameter without a gradient
        loss(parallel, batches[dist.get_rank()]).backward()
        (sum(loss(alone, batch) for batch in batches) / RANKS).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])


class Head(Call):
    def __init__(self):
        super().__init__(head)
        self.conv = torch.nn.Conv2d(3, 4, 1)

    def forward(self, image, boxes):
        return self.function(self.conv(image), boxes)


def ddp(mesh):
    batches = [detector_inputs(2, 20, 24, 5), detector_inputs(1, 30, 22, 3)]
    check_ddp(Head(), batches)
    check_ddp(ascend_ops.onnx.load(detector(13)), batches)


CHECKS = [nms, roi_pool, roi_align, complex_, var_mean, unsqueeze, reshape]
CHECKS += [compiled_and_inference_mode, ddp]


def main(rank, folder):
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=RANKS, timeout=timedelta(seconds=120)
    )
    mesh, failures = init_device_mesh("cpu", (RANKS,)), {}
    for run in CHECKS:
        torch.manual_seed(0)
        try:
            run(mesh)
            failures[run.__name__] = None
        except Exception:
            failures[run.__name__] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
