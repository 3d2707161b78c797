"""sigmoid_focal_loss can be split along each dimension that the targets have."""

from typing import Any

from torch.distributed.tensor import Partial, Placement, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.sigmoid_focal_loss.default)
def _forward(inputs: Any, targets: Any, alpha: float, gamma: float, reduction: str) -> Choices:
    choices: Choices = [([WHOLE], [WHOLE, WHOLE])]
    for dim, size in enumerate(targets.shape):
        results: dict[str, Placement] = {"none": Shard(dim), "sum": Partial()}
        if size % targets.mesh.size() == 0:  # averaging the shards' means needs even shards
            results["mean"] = Partial("avg")
        if reduction in results:
            choices.append(([results[reduction]], [Shard(dim), Shard(dim)]))
    return choices


@rule(OPS.sigmoid_focal_loss_backward.default)
def _backward(grad: Any, inputs: Any, targets: Any, *_: Any) -> Choices:
    placements = [WHOLE, *map(Shard, range(targets.ndim))]
    return [([each], [each if grad.ndim else WHOLE, each, each]) for each in placements]
