"""Runs the installed torch's OpInfo samples on the emulated NPU, against the CPU.

Every entry must give the CPU's values and gradients, or fail in a way that a file in
``opinfo_causes/`` explains. Run it under ``ascend-emulate``, with ``TASK_QUEUE_ENABLE=0`` and
``TORCH_NPU_FALLBACK_CPU_DISABLE=1``. It prints what is unexplained, and then a line of JSON.
"""

import argparse
import collections
import faulthandler
import itertools
import json
import re
import sys
import warnings
from pathlib import Path

import tomllib
import torch
import torch_npu
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 5
CHIP = "950" if "950" in torch_npu.npu.get_device_name() else "a2"
UNMODELLED = re.compile(r"(\w+?)(?:GetWorkspaceSize)? on Ascend\w+: .*(?:not model|no model).*")
# torch and torch_npu say so themselves, so this cause needs no list of entries.
NO_KERNEL = re.compile(r"but CPU fallback is disabled|Could not run '.*' with arguments from")
# What a failure must look like to be put down to each kind of cause.
KINDS = {"no_kernel": "", "contract": "ascend-emulate: ", "card_differs": ""}


def stated_causes():
    """For each ``entry`` or ``entry backward``, its kinds of cause and the failures they match."""
    causes = collections.defaultdict(list)
    for path in sorted(Path(__file__).with_name("opinfo_causes").glob("*.toml")):
        for kind, stated in tomllib.loads(path.read_text()).items():
            for cause in stated:
                assert cause["why"] and kind in KINDS
                if cause.get("chip", CHIP) == CHIP:
                    for name in cause["entries"]:
                        causes[name].append((kind, cause["failure"]))
    return causes


def copied(tensor, device):
    """A copy with the same strides, offset and surroundings."""
    if tensor.layout != torch.strided:
        return tensor.to(device)
    storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device, copy=True)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def results(entry, sample, device, backward):
    def place(value):
        if isinstance(value, torch.Tensor):
            # tensor_split wants its indices on the host, whatever the device.
            on_host = entry.name == "tensor_split" and value is not sample.input
            copy = copied(value.detach(), "cpu" if on_host else device)
            return copy.requires_grad_(backward and value.requires_grad)
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

    first, args, kwargs = tree_map(
        place,
        (sample.input, sample.args, sample.kwargs),
        is_leaf=lambda value: isinstance(value, torch.Size),
    )
    outputs = entry(first, *args, **kwargs)
    if backward:
        inputs, outputs = map(
            differentiable, ((first, args, kwargs), sample.output_process_fn_grad(outputs))
        )
        seeded = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(y.shape, dtype=y.dtype, generator=seeded).to(y.device) for y in outputs
        ]
        outputs = outputs and torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return [y.detach().cpu() if isinstance(y, torch.Tensor) else y for y in tree_leaves(outputs)]


def differentiable(tree):
    return [leaf for leaf in tree_leaves(tree) if getattr(leaf, "requires_grad", False)]


def failures(entry, backward):
    """The message of each sample that does not give the CPU's result."""
    torch.manual_seed(0)
    samples = entry.sample_inputs("cpu", torch.float32, requires_grad=backward)
    for sample in list(itertools.islice(samples, SAMPLES)):
        expected = results(entry, sample, "cpu", backward)
        try:
            actual = results(entry, sample, "npu", backward)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
        except Exception as error:
            yield " ".join(str(error).split())


def verdict(name, messages, causes):
    """``equal``, the kind of cause, or ``unexplained``. Prints whatever needs attention."""
    kinds, unused = set(), set(causes)
    for message in dict.fromkeys(messages):
        fitting = [
            (kind, failure)
            for kind, failure in causes
            if KINDS[kind] in message and re.search(failure, message)
        ]
        unused -= set(fitting)
        if unmodelled := UNMODELLED.search(message):
            kinds.add("unexplained")
            print(f"{name}: unmodelled: {unmodelled[0][:200]}")
        elif fitting or NO_KERNEL.search(message):
            kinds.add(fitting[0][0] if fitting else "no_kernel")
        else:
            kinds.add("unexplained")
            print(f"{name}: {message[max(message.find('ascend-emulate'), 0) :][:300]}")
    for _, failure in unused:
        kinds.add("unexplained")
        print(f"{name}: no sample fails with the stated {failure!r}")
    return max(kinds, default="equal")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the entries that match this")
    pattern = parser.parse_args().pattern
    faulthandler.enable()
    warnings.simplefilter("ignore")
    causes = stated_causes()
    entries = [entry for entry in op_db if entry.supports_dtype(torch.float32, "cpu")]
    report = {direction: collections.defaultdict(list) for direction in ("forward", "backward")}
    for entry in entries:
        name = entry.full_name
        # The jiterator runs only on CUDA, whatever dtypes its entries claim.
        if not re.search(pattern, name) or name.startswith("jiterator"):
            continue
        forward = verdict(name, failures(entry, backward=False), causes[name])
        report["forward"][forward].append(name)
        if forward == "equal" and torch.float32 in entry.supported_backward_dtypes("cpu"):
            label = f"{name} backward"
            backward = verdict(label, failures(entry, backward=True), causes[label])
            report["backward"][backward].append(name)
    counts = {way: {kind: len(names) for kind, names in of.items()} for way, of in report.items()}
    print(json.dumps(counts))
    sys.exit(any("unexplained" in kinds for kinds in counts.values()))


if __name__ == "__main__":
    main()
