"""`python -m ascend_ops check`, and what importing the package costs."""

import subprocess
import sys

import torch

from ascend_ops.testing import CPU_KERNELS, TABLE


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_check_names_versions_and_kernels():
    done = python("-m", "ascend_ops", "check")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"torch {torch.__version__}" in done.stdout
    assert done.stdout.count(" passed") == len(TABLE)
    assert f"passed  {', '.join(CPU_KERNELS)}" in done.stdout


def test_check_fails_on_a_wrong_kernel():
    done = python(
        "-c",
        "import runpy, sys; from ascend_ops.roi_pool import ROI_POOL;"
        "ROI_POOL.cpu_kernel(lambda out, *args: out.zero_());"
        "sys.argv[1:] = ['check']; runpy.run_module('ascend_ops', run_name='__main__')",
    )
    assert done.returncode == 1
    assert "FAILED halves round away from zero" in done.stdout


def test_eager_use_imports_no_optional_or_slow_library():
    done = python(
        "-c",
        "import sys, torch, ascend_ops;"
        "ascend_ops.var_mean(ascend_ops.reshape(torch.ones(4), (2, -1)));"
        "print(*sys.modules)",
    )
    unwanted = {"onnx", "onnxscript", "torch_npu", "torchvision", "torch._dynamo", "sympy"}
    assert unwanted & set(done.stdout.split()) == set()
    assert "ascend_ops" in done.stdout.split()
