"""Saved programs, modules and state dicts load in another process, and in a later release."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from graphs.saved.modules import model

import ascend_ops

SAVED = Path(__file__).parent / "saved"


def check(path):
    """On the 4 x 4 map of 0..15 and one box given twice, sizes that the program did not see."""
    x, boxes = torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[0.0, 1, 1, 3, 3]] * 2)
    program = torch.export.load(path)
    results = program.module()(x, boxes, torch.tensor([1.0, 2]), torch.tensor([0, 8, -1]))

    at_maximum, at_centre = torch.zeros(2, 1, 1, 4, 4)
    at_maximum[..., 3, 3] = 2 * 15
    at_centre[..., 1:3, 1:3] = 2 * 15 / 4
    expected = {
        "roi_pool_backward": at_maximum,
        "roi_align_backward": at_centre,
        "dense_copy": x.reshape(1, 16),
        "unsqueeze": torch.tensor([[[1.0], [2]]]),
        "reshape": x.reshape(1, 8, 2),
        "var_mean and complex": torch.tensor([[340 / 15.5 + 7.5j]]),
        "roi_pool": torch.tensor([[[[10.0, 11]]]] * 2),
        "roi_align": torch.tensor([[[[5.0, 6], [9, 10]]]] * 2),
        "nms": torch.tensor([1]),
        "batched_nms": torch.tensor([1, 0]),
    }
    torch.testing.assert_close(results, expected)
    return program


def test_a_program_saved_by_another_process_runs(tmp_path):
    subprocess.run([sys.executable, SAVED / "program.py", tmp_path / "new.pt2"], check=True)
    check(tmp_path / "new.pt2")


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_program_saved_by_the_first_release_still_runs():
    targets = [str(node.target).split(".") for node in check(SAVED / "v0.1.pt2").graph.nodes]
    assert {parts[1] for parts in targets if parts[0] == "ascend_ops"} == {
        *("unsqueeze", "reshape", "resolve_shape", "dense_copy", "complex", "var_mean", "nms"),
        *("roi_pool", "roi_pool_with_argmax", "roi_pool_backward"),
        *("roi_align", "roi_align_backward"),
    }


def check_model(loaded):
    x = loaded.scale(torch.arange(16.0).reshape(1, 1, 4, 4))  # doubles it
    box = torch.tensor([[0.0, 1, 1, 3, 3]])
    assert loaded.pool(x, box).flatten().tolist() == [20, 22]
    assert loaded.align(x, box).flatten().tolist() == [10, 12, 18, 20]


def test_modules_and_functions_pickled_by_the_first_release_still_run():
    loaded, functions = torch.load(SAVED / "v0.1-modules.pt", weights_only=False)

    check_model(loaded)
    assert repr(loaded) == repr(model())
    assert len(functions) == 8
    assert functions == [getattr(ascend_ops, function.__name__) for function in functions]


def test_a_state_dict_of_the_first_release_still_loads():
    fresh = model()
    fresh.load_state_dict(torch.load(SAVED / "v0.1-state.pt"), strict=True)
    check_model(fresh)
