"""Counts the OpenMMLab configs for which the patch has every operator, and tries to run them.

    python benchmarks/openmmlab_configs.py [--count] [--run] FOLDER...

A folder is a library's `configs`, and a family is a folder in it.
"""

import argparse
import ast
import importlib
import inspect
import logging
import os
import re
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch

import ascend_ops
from ascend_ops.patches.mmcv._patch import replaced_files

os.environ["HF_HUB_OFFLINE"] = "1"  # a language model must not fetch its weights
ascend_ops.patch_torchvision()
ascend_ops.patch_mmcv()

import mmcv.ops  # noqa: E402
import mmdet.datasets  # noqa: E402, F401  (registers a part of one model)
import openmmlab_models as models  # noqa: E402
from mmengine import Config  # noqa: E402

NO_FAMILIES = ("_base_", "common")  # parts of configs
OTHER_LIBRARIES = ("mmcls.", "mmpretrain.")  # their backbones use no operator of MMCV
OTHER_KERNELS = {"MinkowskiEngine": "minkowski|MinkResNet", "TorchSparse": "torchsparse|SPVCNN"}
# These fail with any MMCV: SSD's head cannot predict, and the other config lacks `num_classes`.
BROKEN = re.compile("ssd|^cascade-rpn_r50-caffe_fpn_1x")
SIDES = {"sasm_reppoints": 384, "ssd": 300, "wider_face": 300}  # they need larger images


def configs_in(family: Path) -> list[Path]:
    """Returns the configs with the shortest name first, which is usually the simplest model."""
    paths = family.rglob("*.py")
    return sorted(paths, key=lambda path: (bool(BROKEN.search(path.name)), len(path.name), path))


def type_names(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict):
        if isinstance(settings.get("type"), str):
            yield settings["type"]
        settings = list(settings.values())
    if isinstance(settings, (list, tuple)):
        for value in settings:
            yield from type_names(value)


@cache
def missing_in(module: str) -> frozenset[str]:
    """Returns the names that a file imports from mmcv.ops and the patch lacks, used or not."""
    missing: set[str] = set()
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mmcv.ops"):
            home = importlib.import_module(str(node.module))
            missing |= {a.name for a in node.names if not is_supplied(getattr(home, a.name, None))}
    for value in vars(sys.modules[module]).values():
        is_helper = inspect.isfunction(value) and value.__module__.startswith(("mmdet", "mmrotate"))
        if is_helper and value.__module__ != module:
            missing |= missing_in(value.__module__)
    return frozenset(missing)


def is_supplied(operator: Any) -> bool:
    """Returns whether the operator's file in mmcv.ops is patched, or needs no compiled code."""
    if operator is None:
        return False
    file = getattr(operator, "__self__", operator).__module__  # of a Function, for its `apply`
    return file in replaced_files() or "ext_module" not in vars(sys.modules[file])


def missing_for(config: Config) -> set[str]:
    registries = importlib.import_module(f"{config.get('default_scope', 'mmdet')}.registry")
    missing = {name for name, sign in OTHER_KERNELS.items() if re.search(sign, str(config.model))}
    for name in set(type_names(config.model)):
        if name.startswith(OTHER_LIBRARIES):
            continue
        part = registries.MODELS.get(name) or registries.TASK_UTILS.get(name)
        part = part or getattr(mmcv.ops, name, None)
        for base in getattr(part, "__mro__", [part]) if part else []:
            if base.__module__.startswith("mmcv.ops"):
                missing |= set() if is_supplied(base) else {name}
            elif base.__module__.startswith(("mmdet", "mmrotate")):
                missing |= missing_in(base.__module__)
    return missing


def count(families: list[Path]) -> None:
    outcomes: Counter[str] = Counter()
    for path in (path for family in families for path in configs_in(family)):
        try:
            config = Config.fromfile(path, import_custom_modules=False)
        except Exception as error:
            outcomes["cannot be read"] += 1
            print(f"{path.name} cannot be read: {error!r:.120}")
            continue
        if "model" in config:
            if missing := missing_for(config):
                print(f"{path.name} lacks {', '.join(sorted(missing))}")
            outcomes["lack an operator" if missing else "have every operator"] += 1
    for outcome, number in outcomes.most_common():
        print(f"{number} of {outcomes.total()} configs {outcome}: {number / outcomes.total():.1%}")


def run_one(family: Path, options: argparse.Namespace) -> str:
    """Runs a prediction and a backward pass, and returns the config's name."""
    path = next(path for path in configs_in(family) if "model" in Config.fromfile(path))
    is_3d = "Det3D" in str(Config.fromfile(path).model)
    maker = importlib.import_module("openmmlab_scenes") if is_3d else models
    config = maker.small_config(path, options.narrower)
    model = models.build(config)
    side = SIDES.get(family.name, options.side)
    model.to(options.device)
    models.predictions(model, maker.batch(config, side, images=1))
    loss = models.losses(model, maker.batch(config, side))["loss"]
    loss.backward()
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    if not all(tensor.cpu().isfinite().all() for tensor in (loss, *gradients)):
        raise ArithmeticError("the loss or a gradient is not finite")
    return path.name


def run(families: list[Path], options: argparse.Namespace) -> None:
    ran = 0
    for family in families:
        os.chdir(family.parents[1])  # a config may name another by its path from there
        start = time.process_time()
        try:
            outcome = f"ran {run_one(family, options)}"
            ran += 1
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            outcome = f"FAILED in {Path(place.filename).name}:{place.lineno}: {error!r:.200}"
        print(f"{family.name:24} {time.process_time() - start:5.1f} s  {outcome}", flush=True)
    print(f"{ran} of {len(families)} families ran")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--count", action="store_true", help="read every config")
    parser.add_argument("--run", action="store_true", help="run one config of each family")
    parser.add_argument("--only", nargs="+", metavar="FAMILY")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", type=int, default=128, help="of the images")
    parser.add_argument("--narrower", type=int, default=1, help="divides the channels")
    options = parser.parse_args()
    families = [
        family
        for folder in options.folders
        for family in sorted(folder.resolve().iterdir())
        if configs_in(family) and family.name not in NO_FAMILIES
        if not options.only or family.name in options.only
    ]
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if options.count:
        count(families)
    if options.run:
        run(families, options)


if __name__ == "__main__":
    main()
