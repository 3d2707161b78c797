"""What users store from a loaded ONNX model opens again."""

import subprocess
import sys
from pathlib import Path

import torch
from graphs.helpers import check_both_ways, export, onnx_runtime, random_corners
from graphs.saved.loaded_onnx import MODEL

from ascend_ops.onnx import load


def test_the_first_releases_pickle_and_state_dict_run():
    saved = torch.load(Path(__file__).parent / "saved" / "v0.1.onnx.pt", weights_only=False)
    fresh = load(MODEL)
    fresh.load_state_dict(saved["state_dict"])
    boxes, logits = random_corners(9, 10)[None], torch.randn(1, 2, 9)
    kept, flat, lifted = onnx_runtime(MODEL)(boxes, logits * 2)  # the stored gain is doubled
    for module in (saved["module"], fresh):
        with torch.no_grad():
            module(boxes, logits)[2].zero_()
        torch.testing.assert_close(module(boxes, logits), (kept, flat, lifted * 2))


def test_a_loaded_module_exports_again():
    inputs = random_corners(9, 10)[None], torch.randn(1, 2, 9)
    check_both_ways(
        onnx_runtime(MODEL), export(load(MODEL).eval(), *inputs, dynamic=False), [inputs]
    )


def test_an_exported_program_needs_only_the_package(tmp_path):
    inputs = random_corners(9, 10)[None], torch.randn(1, 2, 9)
    torch.export.save(torch.export.export(load(MODEL), inputs), tmp_path / "loaded.pt2")
    code = """import torch, ascend_ops
program = torch.export.load("loaded.pt2")
print(program.module()(*program.example_inputs[0])[0].tolist())"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.strip() == str(onnx_runtime(MODEL)(*inputs)[0].tolist())
