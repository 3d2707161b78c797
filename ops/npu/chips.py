"""What each Ascend chip can do. The kernels route by this table, and docs/npu.md shows it."""

import functools
import re
from dataclasses import dataclass

import torch

_VIEWS = ("unsqueeze", "reshape")


@dataclass(frozen=True)
class Chip:
    name: str
    soc_pattern: str  # what aclrtGetSocName() returns
    bfloat16: bool
    complex32: bool  # whether aclnnComplex makes it
    var_mean: bool  # whether it has aclnnVarMean
    roi_align: bool  # aclnnRoiAlignV2
    roi_align_backward: bool  # aclnnRoiAlignV2Backward, as of CANN 9.1

    def refusal(self, operator: str, dtype: torch.dtype) -> str | None:
        """Why `operator` cannot compute in `dtype` on this chip, if it cannot."""
        if dtype is torch.float64 and operator == "var_mean":
            return "it has no float64 moments"
        if dtype is torch.bfloat16 and not self.bfloat16 and operator not in _VIEWS:
            return "it has no bfloat16"
        return None

    def routes(self) -> dict[str, str]:
        """How each operator runs on this chip."""
        stock = "stock operators"
        return {
            "unsqueeze": "view",
            "reshape": "view, or one copy",
            "complex": "aclnnComplex" if self.complex32 else "aclnnComplex; two copies for float16",
            "var_mean": "aclnnVarMean" if self.var_mean else stock,
            "roi_pool": stock,
            "roi_pool backward": stock,
            "roi_align": f"aclnnRoiAlignV2, else {stock}" if self.roi_align else stock,
            "roi_align backward": (
                f"aclnnRoiAlignV2Backward, else {stock}" if self.roi_align_backward else stock
            ),
            "nms": "CPU kernel, with one copy each way",
            "batched_nms": "CPU kernel, with one copy each way",
        }


# fmt: off
CHIPS = (
    #    name    SoC name                            bf16   c32    moments align  backward
    Chip("910",  r"Ascend910(Pro|Premium)?[AB]",     False, False, True,   True,  True),
    Chip("A2",   r"Ascend910B\d.*",                  True,  True,  True,   True,  True),
    Chip("A3",   r"Ascend910_93\d\d",                True,  True,  True,   True,  True),
    Chip("310P", r"Ascend310P\d",                    False, False, False,  True,  False),
    Chip("950",  r"Ascend950.*",                     True,  True,  True,   False, False),
)
# fmt: on


def chip_named(soc: str) -> Chip:
    for chip in CHIPS:
        if re.fullmatch(chip.soc_pattern, soc):
            return chip
    known = ", ".join(chip.name for chip in CHIPS)
    raise RuntimeError(f"ascend_ops does not know the chip {soc}; it knows {known}")


@functools.cache
def _soc_name() -> str:
    import torch_npu

    return str(torch_npu.npu.get_device_name())


def current_chip() -> Chip:
    return chip_named(_soc_name())


def supports(operator: str, dtype: torch.dtype) -> bool:
    """False if this machine's chip makes `operator` refuse `dtype` with a TypeError."""
    return current_chip().refusal(operator, dtype) is None


@dataclass(frozen=True)
class Description:
    chip: Chip
    soc: str
    emulated: bool
    routes: dict[str, str]

    def __str__(self) -> str:
        runtime = "emulated: no Ascend hardware is involved" if self.emulated else "not emulated"
        routes = (f"  {operator:<20}{route}" for operator, route in self.routes.items())
        return "\n".join([f"NPU: {self.chip.name} ({self.soc}), {runtime}", *routes])


def describe() -> Description:
    """This machine's chip, whether it is emulated, and each operator's route. Prints readably."""
    import ascend_emulator

    chip = current_chip()
    return Description(chip, _soc_name(), ascend_emulator.is_active(), chip.routes())
