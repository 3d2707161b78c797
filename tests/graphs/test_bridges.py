"""Each operator has a file in each bridge or refuses it. Errors and docs give its reason."""

import re
import sys
from pathlib import Path

import pytest
import torch
from support.documentation import ROOT, output_of

import ascend_ops
from ascend_ops.library.operator import OPERATORS
from ascend_ops.patches.torchvision._uncompiled import SCHEMAS
from ascend_ops.testing import TABLE

PACKAGE = Path(ascend_ops.__file__).parent
# Paths, since importing a bridge needs its library.
FOLDERS = {"dtensor": "dtensor", "torchair": "torchair", "onnx": "onnx/export"}
PLACES = {
    "onnx": "[ONNX export](onnx-export.md)",
    "torchair": "[GE graph mode](graph-mode.md)",
    "dtensor": "[DTensor](distributed.md)",
    **{f"npu {dtype}": f"{dtype} on the NPU" for dtype in ("float64", "float16", "bfloat16")},
}
OURS = [operator for operator in OPERATORS.values() if operator.op.namespace == "ascend_ops"]


@pytest.mark.parametrize("bridge", FOLDERS)
@pytest.mark.parametrize("row", [row for row in TABLE if not row.view], ids=repr)
def test_an_operator_has_a_file_or_a_refusal_and_not_both(row, bridge):
    has_file = (PACKAGE / FOLDERS[bridge] / f"{row.file}.py").is_file()
    assert has_file != (bridge in row.refuses), (
        f"it needs either a file in ops/{FOLDERS[bridge]}, or {bridge!r} in its refuses="
    )


def test_each_operator_that_torchvision_has_too_is_patched():
    theirs = {schema.partition("(")[0] for schema in SCHEMAS}
    theirs |= {"paste_masks", "sigmoid_focal_loss"}  # which it writes in Python
    patched = {path.stem for path in (PACKAGE / "patches/torchvision").glob("[!_]*.py")}
    assert patched == theirs & {row.name for row in TABLE}


@pytest.mark.parametrize("row", [row for row in TABLE if "onnx" in row.refuses], ids=repr)
def test_onnx_export_is_refused_with_the_reason(row):
    call = next(iter(row.examples()))
    said = f"{row.name}: {re.escape(row.refuses['onnx'])}; call it outside the exported model"
    with pytest.raises(torch.onnx.OnnxExporterError, match=said):
        torch.onnx.export(
            row.module(call),
            tuple(call.tensors),
            custom_translation_table=ascend_ops.onnx.translations(),
            verbose=False,
        )


NEW_OPERATOR = """
import pytest, torch, ascend_ops
from ascend_ops.library import Operator

refuses = {"onnx": "no node", "dtensor": "no rule"}
op = Operator("mine::f(Tensor x) -> Tensor", torch.empty_like, torch.neg, refuses=refuses).op

with pytest.raises(NotImplementedError, match="^f: no node; call it outside"):
    ascend_ops.onnx.translations()[op](None)

from torch.distributed.tensor import distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
x = distribute_tensor(torch.ones(2), init_device_mesh("cpu", (1,)))
ascend_ops.library.check_tensor("f", "x", x)
with pytest.raises(NotImplementedError, match="^f: no rule; call it on whole tensors"):
    op(x)
"""


def test_a_new_operator_is_refused_without_a_file_in_any_bridge():
    output_of(sys.executable, "-c", NEW_OPERATOR)


def test_the_docs_table_is_the_one_that_refuses():
    names = {}
    for operator in OURS:
        for place, reason in operator.refuses.items():
            names.setdefault((place, reason), set()).update(operator.known_as or [operator.name])
    table = "| Operator | Refused in | Because |\n|---|---|---|\n"
    for place, reason in sorted(names, key=lambda key: (key[0], min(names[key]))):
        found = names[place, reason]
        # A backward goes without saying beside its forward.
        shown = sorted(found - {f"{name}_backward" for name in found})
        table += f"| {', '.join(f'`{n}`' for n in shown)} | {PLACES[place]} | {reason} |\n"

    assert f"\n\n{table}\n" in (ROOT / "docs/operators.md").read_text(), f"It needs:\n{table}"
