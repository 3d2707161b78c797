"""The vmap rule of the RoI pooling operators and their backward operators."""

from typing import Any

from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.library.nested import map_tensors, tensors_in

_PLACES = ("boxes", "levels")


def register_vmap(operator: Operator) -> None:
    """Registers the rule for an operator that takes `boxes` and treats all channels alike."""
    per_channel = [name for name in operator.signature.tensors if name not in _PLACES]

    @operator.vmap
    def rule(size: int, batched: set[str], **arguments: Any) -> Any:
        for name in batched.intersection(_PLACES):
            if size > 0:
                # If the samples were merged, a bad image index could read another sample's image.
                return sample_by_sample(operator, size, batched, arguments)
            places = arguments[name]  # nothing is computed, so the values do not matter
            arguments[name] = places.new_zeros(places.shape[1:])

        channels = tensors_in(arguments[per_channel[0]])[0].shape[-3]

        def fold(value: Tensor) -> Tensor:
            samples = value if value.dim() == 5 else value.expand(size, *value.shape)
            return samples.transpose(0, 1).flatten(1, 2)

        for name in per_channel:
            arguments[name] = map_tensors(fold, arguments[name])
        for name in arguments.keys() & {"input_size", "input_sizes"}:
            arguments[name] = [n * size if i % 4 == 1 else n for i, n in enumerate(arguments[name])]
        return map_tensors(
            lambda result: result.unflatten(1, (size, channels)).transpose(0, 1),
            operator.fast_call(**arguments),
        )
