"""Notes in an exported file that say which nodes compute a call of one of our operators.

A loaded module may run the operator in place of those nodes. Other tools edit a graph and keep its
metadata, so each note has a digest of its nodes, and is ignored if they have changed. A note does
not name values, because torch renames a graph's inputs and outputs after the note is written.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

KEY = "ascend_ops.calls"  # in the model's metadata; each line of the value is a note


class Input(NamedTuple):
    name: str
    dtype: int  # ONNX's code
    shape: Sequence[int | None]


class NotedCall(NamedTuple):
    operator: str
    arguments: Sequence[Any]  # in which each tensor is its index in `inputs`
    inputs: Sequence[Input]
    outputs: Sequence[str | None]  # None for a result that no node computes


class Notes:
    """Writes and reads the notes of a graph. `read_constant` takes a name in `constants`."""

    def __init__(
        self,
        nodes: Sequence[onnx.NodeProto],
        opset: int,
        constants: Collection[str],
        read_constant: Callable[[str], np.ndarray],
    ) -> None:
        self._opset, self._constants, self._read_constant = opset, constants, read_constant
        self._by_name = {node.name: node for node in nodes}
        self._producers = {name: node for node in nodes for name in node.output if name}

    def write(self, calls: Iterable[NotedCall]) -> str:
        return "\n".join(filter(None, map(self._note_of, calls)))

    def read(self, text: str) -> Iterator[NotedCall]:
        for line in text.splitlines():
            try:
                call = self._call_of(line)
            except (ValueError, TypeError, LookupError):  # the note or its nodes were edited
                continue
            if call:
                yield call

    def _note_of(self, call: NotedCall) -> str | None:
        """Returns None unless the outputs come from all of the inputs, and from nothing else."""
        inputs = {each.name for each in call.inputs}
        outputs = [n if n in self._producers and n not in inputs else None for n in call.outputs]
        values = self._values_behind(outputs, lambda _, name: name in inputs)
        if not values or not inputs <= values.keys() or any(n in self._constants for n in inputs):
            return None
        places = [(values[name], dtype, shape) for name, dtype, shape in call.inputs]
        ends = [name and (self._producers[name].name, self._index_of(name)) for name in outputs]
        note = json.dumps([call.operator, call.arguments, places, ends])
        return f"{self._digest(note, values, inputs)} {note}"

    def _call_of(self, line: str) -> NotedCall | None:
        digest, _, note = line.partition(" ")
        operator, arguments, places, ends = json.loads(note)
        outputs = [end and self._by_name[end[0]].output[end[1]] for end in ends]
        stops = {place for place, _, _ in places}
        values = self._values_behind(outputs, lambda place, _: place in stops)
        names = list(values)
        inputs = [Input(names[place], dtype, shape) for place, dtype, shape in places]
        is_intact = digest == self._digest(note, values, {each.name for each in inputs})
        return NotedCall(operator, arguments, inputs, outputs) if is_intact else None

    def _values_behind(
        self, outputs: Sequence[str | None], is_input: Callable[[int, str], bool]
    ) -> dict[str, int]:
        """Numbers the values that `outputs` depend on, back to the inputs and constants.

        Returns {} if they depend on another input of the graph.
        """
        names = list(dict.fromkeys(filter(None, outputs)))
        places = {name: place for place, name in enumerate(names)}
        for place, name in enumerate(names):  # which grows
            if is_input(place, name) or name in self._constants:
                continue
            if name not in self._producers:
                return {}
            for source in self._producers[name].input:
                if source and source not in places:
                    places[source] = len(names)
                    names.append(source)
        return places

    def _digest(self, note: str, values: dict[str, int], inputs: Collection[str]) -> str:
        digest = hashlib.sha256(f"{self._opset} {note}".encode())
        for name in values:
            if name not in inputs:
                digest.update(repr(self._description(name, values)).encode())
        return digest.hexdigest()

    def _description(self, name: str, places: dict[str, int]) -> tuple[Any, ...]:
        if name in self._constants:
            array = self._read_constant(name)
            return array.dtype.name, array.shape, array.tobytes()
        node = self._producers[name]
        attributes = [each.SerializeToString(deterministic=True) for each in node.attribute]
        sources = list(map(places.get, node.input))
        return node.domain, node.op_type, attributes, sources, self._index_of(name)

    def _index_of(self, name: str) -> int:
        return list(self._producers[name].output).index(name)
