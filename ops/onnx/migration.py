"""Opens the pickles and state dicts of loaded models that releases 0.1 and 0.2 stored."""

import importlib
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ascend_ops.onnx import records

# Those pickles refer to our private classes and functions. These names have since been removed.
_FORMER_NAMES = {
    "host": ["Host"],
    "literals": ["_Float"],
    "module": ["Argument", "Choice", "Operand", "Step"],
    "nodes.reductions": ["_position"],
    "nodes.sizes": ["_choose"],
}

# ONNX's inliner ends a definition's names in "__1", and a repeated name gets a further number.
_FROM_DEFINITION = re.compile(r"__\d+(_\d+)?$")


class _Former:
    """Replaces any removed name. Unpickling stores the old object's fields on an instance."""


def define_former_names() -> None:
    for module, names in _FORMER_NAMES.items():
        for name in names:
            setattr(importlib.import_module(f"ascend_ops.onnx.{module}"), name, _Former)


def upgrade_module_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of a pickled module's state, with its program in the current version."""
    state = dict(state)
    if "program" not in state:
        state["program"] = records.Program(
            version=records.VERSION,
            inputs=[
                records.GraphInput(name=each.name, dtype=each.dtype, shape=each.shape)
                for each in state.pop("_arguments")
            ],
            steps=list(map(_step, state.pop("_steps"))),
            outputs=[
                # Release 0.1 did not record which outputs need a copy.
                records.GraphOutput(
                    operand=_operand(each), may_alias_weight=getattr(each, "borrowed", True)
                )
                for each in state.pop("_results")
            ],
            slot_count=state.pop("_slot_count"),
        )
    if (version := state["program"]["version"]) > records.VERSION:
        raise ValueError(
            f"onnx: this release of ascend_ops reads pickles up to version {records.VERSION}, "
            f"got version {version}; upgrade ascend_ops"
        )
    return state


def _step(old: Any) -> records.Step:
    action: records.Node | records.If
    if hasattr(old, "condition"):
        operands = [old.condition]
        action = records.If(
            then_branch=list(map(_step, old.then)), else_branch=list(map(_step, old.otherwise))
        )
    else:
        operands, action = old.operands, _node(old)
    return records.Step(
        label=old.label,
        action=action,
        operands=list(map(_operand, operands)),
        outputs=list(old.outputs),
        last_uses=list(old.last_uses),
    )


def _node(old: Any) -> records.Node:
    function = getattr(old.convert, "func", old.convert)  # inside a functools.partial
    built_in = str(getattr(function, "__module__", "")).startswith("ascend_ops.onnx.")
    attributes = {name: _value(value) for name, value in old.keywords.items()}
    opset = attributes.get("opset")
    if built_in:
        attributes = {k: v for k, v in attributes.items() if k not in ("opset", "output_count")}
    return records.Node(
        node_type=old.label.split("'")[1],  # the label begins "the 'Conv' node"
        attributes=attributes,
        opset=opset,
        converter=None if built_in else old.convert,
        symbolic=old.convert_sizes is not None,
        on_host=old.on_host,
    )


def _operand(old: Any) -> records.Operand:
    return records.Operand(source=_value(old.source), from_host=old.from_host)


def _value(old: Any) -> Any:
    if isinstance(old, tuple):
        return tuple(map(_value, old))
    if not isinstance(old, _Former):
        return old
    fields = vars(old)
    if "digits" in fields:
        return float(fields["digits"])
    return records.Constant(
        items=_value(fields["items"]), shape=fields["shape"], dtype=fields["dtype"]
    )


def upgrade_state_dict(state_dict: dict[str, Any], prefix: str, keys: Mapping[str, str]) -> None:
    """Upgrades a state dict from release 0.2 in place.

    Release 0.2 also saved the constants of ONNX's definitions, and numbered them with the other
    tensors. This function drops those constants and renumbers the other tensors. ``keys`` maps each
    ONNX name to its current key.
    """
    pattern = re.compile(re.escape(prefix) + r"t(\d+)_(\w*)")
    matches = sorted(filter(None, map(pattern.fullmatch, state_dict)), key=lambda m: int(m[1]))
    if {match[0] for match in matches} <= {prefix + key for key in keys.values()}:
        return

    # In 0.2, the suffix that makes a repeated name unique also counted the definitions' names.
    unique, repeated = defaultdict(list), defaultdict(list)
    for name, key in keys.items():
        stem = key.partition("_")[2]
        if re.search(r"#\d+$", name):
            repeated[_without_number(stem)].append(key)
        else:
            unique[stem].append(key)
    renamed = {}
    for match in matches:
        stem = match[2]
        if candidates := unique[stem] or repeated[_without_number(stem)]:
            renamed[prefix + candidates.pop(0)] = state_dict[match[0]]
        elif not _FROM_DEFINITION.search(stem):
            return  # the state dict is for another model, which torch will report
    for match in matches:
        del state_dict[match[0]]
    state_dict.update(renamed)


def _without_number(stem: str) -> str:
    return re.sub(r"_\d+$", "", stem)
