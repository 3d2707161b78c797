"""A loaded graph as plain data: node types, attributes and slots. This is what pickles hold.

Values live in numbered slots: first the graph's inputs, then the stored tensors, then the steps'
results. A change to these records needs a new ``VERSION`` and a step in ``migration.py``.
"""

from collections.abc import Callable
from typing import Any, TypedDict

import torch

VERSION = 4


class Constant(TypedDict):
    """A small tensor, as row-major Python numbers."""

    items: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype


class Operand(TypedDict):
    source: int | Constant | None  # a slot, a constant, or None for an absent input
    from_host: bool  # the value may need conversion to a tensor, or a move to the device


class Node(TypedDict):
    node_type: str
    attributes: dict[str, Any]
    opset: int | None  # None in old pickles, for the types whose meaning never changed
    converter: Callable[..., Any] | None  # the user's converter, or None for a built-in one
    symbolic: bool  # the node works on sizes, as Python integers if possible
    on_host: bool  # the node computes a setting from shapes and constants alone


class If(TypedDict):
    """An If node. The step's only operand is the condition. Each branch fills the outputs."""

    then_branch: list["Step"]
    else_branch: list["Step"]


class Call(TypedDict):
    """Nodes that compute a call of one of our operators. The step's operands are its tensors."""

    operator: str
    arguments: list[Any]  # in which each tensor is the index of its operand
    inputs: list["GraphInput"]  # what the nodes expect of each operand
    nodes: list["Step"]  # these fill the outputs wherever the operator is not used


class Step(TypedDict):
    label: str  # for errors
    action: Node | If | Call
    operands: list[Operand]
    outputs: list[int | None]
    last_uses: list[int]  # the slots to free afterwards


class GraphInput(TypedDict):
    name: str
    dtype: torch.dtype | None  # None for a sequence or an optional, which are passed on as given
    shape: tuple[int | None, ...] | None  # None stands for a dynamic size or an unknown rank


class GraphOutput(TypedDict):
    operand: Operand
    may_alias_weight: bool  # if true, the output is copied


class Program(TypedDict):
    version: int
    inputs: list[GraphInput]
    steps: list[Step]
    outputs: list[GraphOutput]
    slot_count: int
