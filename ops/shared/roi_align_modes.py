"""The derivatives and vmap rules of each kind of RoI align.

RoI align is linear, apart from the NaN of a non-finite box, and its backward is its transpose.
"""

from typing import Any

from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.library.routes import may_be_fused
from ascend_ops.shared.roi_align_reference import where_finite
from ascend_ops.shared.roi_arguments import layout_of
from ascend_ops.shared.roi_batching import register_vmap
from ascend_ops.shared.roi_taps import places_on_host


def register_modes(forward: Operator, backward: Operator) -> None:
    """Registers the derivatives and vmap rules of both operators.

    The first argument of `forward` is a feature map, or a list of feature maps.
    """
    maps = forward.signature.names[0]
    shared = [name for name in forward.signature.names if name in backward.signature.names]
    size_at = forward.signature.names.index("output_size")

    def settings_in(arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in shared if name not in forward.signature.tensors}

    def places_in(arguments: dict[str, Any]) -> list[Tensor]:
        """Returns the boxes and any levels as a list, in which autograd finds and saves them."""
        return [arguments[name] for name in shared if name in forward.signature.tensors]

    def linear_part(values: Any, places: list[Tensor], settings: dict[str, Any]) -> Tensor:
        return where_finite(places[0], forward.op(values, *places, **settings), 0)

    def save_for_transpose(_: Tensor, *call: Any) -> dict[str, Any]:
        """Both schemas have the boxes and any levels second, then sizes, then the settings."""
        layout = layout_of(call[0]).values()
        return {"arguments": (*call[1:size_at], *layout, *call[size_at + 1 :])}

    def save_for_forward(_: Any, grad: Tensor, **arguments: Any) -> dict[str, Any]:
        settings = settings_in(arguments) | {"output_size": grad.shape[2:]}
        sizes = arguments.get("input_sizes")
        return {"places": places_in(arguments), "settings": settings, "sizes": sizes}

    def forward_jvp(tangent: Any, _: Tensor, output_size: Any, **arguments: Any) -> Tensor:
        settings = settings_in(arguments) | {"output_size": output_size}
        return linear_part(tangent, places_in(arguments), settings)

    def second_backward(grads: Any, places: list[Tensor], settings: Any, sizes: Any) -> Tensor:
        return linear_part(_with_zeros(grads, sizes) if sizes else grads, places, settings)

    def with_places_on_host(**arguments: Any) -> Any:
        """Copies the boxes and levels to the host first, so that autograd saves those copies.

        The NPU's routes read them on the host, in the backward too.
        """
        forward.rule(*(arguments[name] for name in forward.signature.names))
        return forward.op(**arguments | places_on_host(*places_in(arguments)))

    forward.derivatives(
        [maps],
        save=save_for_transpose,
        backward=lambda grad, arguments: backward.fast_call(grad, *arguments),
        jvp=forward_jvp,
    )
    backward.derivatives(
        ["grad"],
        save=save_for_forward,
        backward=second_backward,
        jvp=lambda tangent, _, grad, **rest: backward.op(tangent, **rest),
    )
    forward.differentiate_as(
        with_places_on_host, when=lambda boxes: will_read_boxes_on_host(forward, boxes)
    )
    register_vmap(forward)
    register_vmap(backward)


def will_read_boxes_on_host(operator: Operator, boxes: Tensor) -> bool:
    is_plain = not boxes.is_cpu and boxes.device.type == "npu" and not hasattr(boxes, "device_mesh")
    return is_plain and not may_be_fused(operator)


def _with_zeros(grads: list[Tensor | None], sizes: list[int]) -> list[Tensor]:
    """Replaces None, the gradient of an unused result, by zeros."""
    like = next(grad for grad in grads if grad is not None)
    return [
        like.new_zeros(sizes[4 * level : 4 * level + 4]) if grad is None else grad
        for level, grad in enumerate(grads)
    ]
