"""Cross-compiles the kernels for aarch64, and runs them under qemu beside the x86 build."""

import os
import platform
import re
import shutil
from pathlib import Path

import pytest
from support.documentation import output_of

KERNELS = Path(__file__).parents[2] / "csrc" / "cpu"
DRIVER = Path(__file__).with_name("driver.cpp")
FLAGS = ["-std=c++20", "-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", f"-I{KERNELS}"]
RUNS = sorted(Path(__file__).with_name("kernels").glob("*.h"))
INCLUDES = [argument for file in RUNS for argument in ("-include", file)]
TOOLS = ("aarch64-linux-gnu-g++", "qemu-aarch64")

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="compares with an x86 host"),
    pytest.mark.skipif(
        not all(map(shutil.which, TOOLS)) and not os.environ.get("CI"),
        reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
    ),
]


def built(compiler, folder):
    driver, program = folder / "driver.o", folder / "driver"
    output_of(compiler, *FLAGS, *INCLUDES, "-c", DRIVER, "-o", driver)
    families = sorted([*KERNELS.glob("core/*.cpp"), *KERNELS.glob("families/*.cpp")])
    header = shutil.copy(KERNELS / "precompiled/families.h", folder)
    output_of(compiler, *FLAGS, "-xc++-header", header)
    options = "-include", header, "-DVECTOR_BYTES=16", "-static"
    output_of(compiler, *FLAGS, *options, driver, *families, "-o", program)
    return program


@pytest.fixture(scope="module")
def arm_driver(tmp_path_factory):
    return built("aarch64-linux-gnu-g++", tmp_path_factory.mktemp("arm"))


@pytest.mark.slow
def test_results_equal_x86_bit_for_bit(arm_driver, tmp_path):
    expected = output_of(built("g++", tmp_path)).splitlines()
    assert len({line.split()[1] for line in expected}) == len(expected) >= 80
    assert output_of("qemu-aarch64", arm_driver).splitlines() == expected


def test_every_kernel_is_run():
    families = "".join(file.read_text() for file in KERNELS.glob("families/*.h"))
    declared = re.findall(r"\(\*(\w+)\)\(", families)
    called = re.findall(r"::k16\.(\w+)\(", "".join(file.read_text() for file in RUNS))
    assert set(declared) == set(called) != set()


@pytest.fixture(scope="module")
def functions(arm_driver):
    listing = output_of("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", arm_driver)
    return [text.split("\n", 1) for text in listing.split("\n\n") if ">:\n" in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "instruction"),
    [
        (r"pool_(box|maxima)<float", r"fcmgt\s+v\d+\.4s"),
        (r"align_box<float, .*RingReader|sweep_boxes<float, .*roi_align", r"fmul\s+v\d+\.4s"),
        (r"spread_box(es)?<float", r"fmul\s+v\d+\.4s"),
        (r"copy_(vectors|matrix)<.*float, float>", r"(trn|zip)[12]\s+v\d+\.(4s|2d)"),
        (r"copy_(vectors|matrix)<.*float, .*Half>", r"fcvtl\s+v\d+\.4s"),
        (r"RowReduction<float>", r"fcvtl\s+v\d+\.2d"),
        (r"complex", r"(zip[12]|st2)\s+\{?v\d+\.4s"),
        (r"BoxTree<float>", r"fcmge\s+v\d+\.4s"),
        (r"OpenBoxes<float>", r"fdiv\s+v\d+\.4s"),
        (r"BestScores::next", r"fcmgt\s+v\d+\.4s"),
        (r"rotated_iou", r"fsqrt\s+v\d+\.2d"),
    ],
)
def test_hot_loops_are_neon(functions, function, instruction):
    bodies = [
        body for name, body in functions if "ascend_ops" in name and re.search(function, name)
    ]
    assert any(re.search(instruction, body) for body in bodies)
