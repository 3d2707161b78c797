"""Reads an ONNX model with the ONNX project's own parser, checker and external-data loader."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto
from onnx.checker import ValidationError
from onnx.external_data_helper import uses_external_data

from ascend_ops.onnx import calls
from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.host import MAX_ITEMS, HostValue


class ModelFile:
    """A model's structure, apart from its weights, which are read one at a time."""

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self._folder: str | None = None
        if isinstance(source, (str, os.PathLike)):
            self._folder = str(Path(source).absolute().parent)
            try:
                model = onnx.load(source, format="protobuf", load_external_data=False)
            except DecodeError as error:
                raise ValueError(
                    f"onnx.load: {os.fspath(source)!r} is truncated or is not an ONNX file"
                ) from error
        elif isinstance(source, onnx.ModelProto):
            model = source
        else:
            raise TypeError(f"onnx.load: model must be a path or a ModelProto, got {type(source)}")
        if not model.HasField("graph") or not model.opset_import:
            raise ValueError("onnx.load: the model is truncated: it lacks a graph or an opset")

        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.sparse_initializers = [tensor.values.name for tensor in model.graph.sparse_initializer]
        self.inputs = [value for value in model.graph.input if value.name not in self.initializers]
        self.outputs = [value.name for value in model.graph.output]
        self._notes = {entry.key: entry.value for entry in model.metadata_props}.get(calls.KEY)
        self._declared = [*model.graph.value_info, *model.graph.output]
        try:
            self._structure = self._without_weights(model)
        except UnicodeDecodeError as error:
            raise ValueError(f"onnx.load: the name {error.object!r} is not UTF-8") from error

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return list(self._structure.graph.node)

    @property
    def opsets(self) -> dict[str, int]:
        return {entry.domain: entry.version for entry in self._structure.opset_import}

    def check(self) -> str | None:
        """Returns the checker's error message, or None if the model is valid."""
        try:
            onnx.checker.check_model(self._structure)
        except ValidationError as error:
            return " ".join(str(error).split())
        return None

    def inline_functions(self, keep: Collection[str]) -> None:
        """Replaces calls of the model's own functions by their bodies, except those in ``keep``."""
        functions = [(function.domain, function.name) for function in self._structure.functions]
        if functions:
            kept = [function for function in functions if qualified_type(*function) in keep]
            self._structure = onnx.inliner.inline_selected_functions(
                self._structure, kept, exclude=True
            )

    def noted_calls(self) -> list[calls.NotedCall]:
        """Returns the calls of our operators that the export noted, if their nodes are intact."""
        if not isinstance(self._notes, str):
            return []
        constants, opset = self.initializers, self.opsets.get("", 1)
        notes = calls.Notes(self.nodes, opset, constants, lambda name: self._array(constants[name]))
        return list(notes.read(self._notes))

    def typed_structure(self) -> onnx.ModelProto:
        """Returns a model with the nodes and every type that the file declares."""
        model = onnx.ModelProto()
        model.CopyFrom(self._structure)
        weights = [
            onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            for name, tensor in self.initializers.items()
        ]
        del model.graph.input[:], model.graph.output[:]
        model.graph.input.extend([*self.inputs, *weights])
        model.graph.value_info.extend(self._declared)
        return model

    def tensor(self, proto: TensorProto) -> torch.Tensor:
        array = self._array(proto)
        # Copy as bytes, because torch does not know NumPy's bfloat16 and float8.
        tensor = torch.empty(array.shape, dtype=TORCH_DTYPES[proto.data_type], device="cpu")
        tensor.view(-1).view(torch.uint8).numpy()[:] = array.reshape(-1).view(np.uint8)
        return tensor

    def host_value(self, proto: TensorProto) -> HostValue | None:
        """Returns the tensor as Python numbers, or None if it is too large for a setting."""
        small = proto.data_type in TORCH_DTYPES and math.prod(proto.dims) <= MAX_ITEMS
        return HostValue.of(self.tensor(proto)) if small else None

    def _array(self, proto: TensorProto) -> np.ndarray:
        external = uses_external_data(proto)
        if external and self._folder is None:
            raise ValueError(
                f"onnx.load: the external data of tensor {proto.name!r} is not in the ModelProto; "
                "pass the file's path instead"
            )
        try:
            if not external:
                onnx.checker.check_tensor(proto)
            return onnx.numpy_helper.to_array(proto, self._folder or "")
        except (ValidationError, ValueError, OSError) as error:
            what = "external data" if external else "data"
            raise ValueError(
                f"onnx.load: cannot read the {what} of tensor {proto.name!r}: {error}"
            ) from error

    def _without_weights(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Returns a copy without weights. The checker would duplicate them, and stops at 2 GB.

        Only names are declared, as the checker refuses the unknown ranks that runtimes accept.
        """

        def declare(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.helper.make_tensor_value_info(n, TensorProto.FLOAT, []) for n in names]

        given = [value.name for value in (*self.inputs, *model.graph.initializer)]
        graph = onnx.helper.make_graph(
            model.graph.node,
            "graph",
            declare(given + self.sparse_initializers),
            declare(self.outputs),
        )
        structure = onnx.helper.make_model(
            graph,
            ir_version=model.ir_version,
            opset_imports=model.opset_import,
            functions=model.functions,
        )
        for owner in (*structure.opset_import, *structure.graph.node):
            if owner.domain == "ai.onnx":  # the default domain's other name
                owner.domain = ""
        for body in (structure.graph, *structure.functions):
            for attribute in _attributes(body.node):
                for tensor in filter(uses_external_data, (attribute.t, *attribute.g.initializer)):
                    tensor.CopyFrom(onnx.numpy_helper.from_array(self._array(tensor), tensor.name))
        return structure


def _attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[AttributeProto]:
    """Yields the attributes of `nodes`, and of the nodes in their subgraphs."""
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield attribute
        yield from _attributes(attribute.g.node)


def infer_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Returns the type of each value for which ONNX can infer one."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    graphs = [graph, *(attribute.g for attribute in _attributes(graph.node))]
    types = {v.name: v.type for g in graphs for v in (*g.output, *g.value_info, *g.input)}
    return {
        k: t for k, t in types.items() if t.tensor_type.elem_type or t.HasField("sequence_type")
    }


def qualified_type(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


def attribute_value(attribute: AttributeProto) -> Any:
    """Returns an attribute as Python values: lists become tuples and bytes become text."""

    def plain(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    value = onnx.helper.get_attribute_value(attribute)
    return tuple(map(plain, value)) if isinstance(value, list) else plain(value)
