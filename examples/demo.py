"""Find and label the objects in a photograph, with roi_pool and batched_nms."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import regions
import torch
from operator_costs import OperatorCosts
from PIL import Image, ImageDraw, ImageFont

import ascend_emulator
import ascend_ops

COLOURS = ("#ffd400", "#00e5ff", "#7cff4f", "#ff7ad9", "#ff9a3c")


def median_milliseconds(function: Callable[[], torch.Tensor], runs: int = 9) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function().flatten()[0].item()  # waits for the device
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def in_photograph(
    region: regions.Region, image: torch.Tensor, photograph: Image.Image
) -> regions.Region:
    scales = [photograph.width / image.shape[3], photograph.height / image.shape[2]] * 2
    return region._replace(box=[round(v * s) for v, s in zip(region.box, scales, strict=True)])


def draw(photograph: Image.Image, found: list[regions.Region]) -> Image.Image:
    picture = photograph.copy()
    pen, size = ImageDraw.Draw(picture), max(12, max(picture.size) // 32)
    font = ImageFont.load_default(size)
    for index, region in enumerate(found):
        colour, text = COLOURS[index % len(COLOURS)], f" {region.label} {region.probability:.0%} "
        corner = region.box[0], region.box[1]
        pen.rectangle(region.box, outline=colour, width=size // 5)
        pen.rectangle(pen.textbbox(corner, text, font, anchor="lt"), fill=colour)
        pen.text(corner, text, "black", font, anchor="lt")
    return picture


@torch.no_grad()
def search(
    classifier: regions.RegionClassifier, image: torch.Tensor, min_probability: float
) -> list[regions.Region]:
    """Returns the objects found and prints the cost of RoI pooling. Uses an NPU if there is one."""
    on_npu = hasattr(torch, "npu") and torch.npu.is_available()
    device = "npu" if on_npu else "cpu"
    name = torch.npu.get_device_name() if on_npu else f"CPU, {torch.get_num_threads()} threads"
    # On the NPU, Inductor would need triton-ascend.
    backend = "aot_eager" if on_npu else "inductor"
    pool = torch.compile(classifier.to(device).pool, fullgraph=True, backend=backend)

    features, boxes = classifier.features(image.to(device)), regions.windows(image).to(device)
    logits = classifier.classify(pool(features, boxes))
    pooled = f"Pooled {len(boxes)} windows of a {list(features.shape[1:])} feature map"
    if not (on_npu and ascend_emulator.is_active()):
        milliseconds = median_milliseconds(lambda: pool(features, boxes))
        print(f"{pooled} in {milliseconds:.1f} ms (compiled roi_pool, {name})")
        return regions.find_regions(logits, boxes, classifier.labels, min_probability)

    with OperatorCosts() as costs:
        classifier.pool(features, boxes)
        found = regions.find_regions(logits, boxes, classifier.labels, min_probability)
    print(f"{pooled} on an emulated {name}, whose times are estimates", *costs.lines, sep="\n")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: an astronaut")
    parser.add_argument("--model", default=regions.DEFAULT_MODEL, help="a ResNet's name or folder")
    parser.add_argument("--output", type=Path, default=Path("regions.png"))
    parser.add_argument("--min-probability", type=float, default=regions.MIN_PROBABILITY)
    parser.add_argument("--route", choices=["fused", "aclnn", "stock"], help="to prefer on an NPU")
    args = parser.parse_args()
    if not 0 <= args.min_probability <= 1:
        parser.error(f"--min-probability must be from 0 to 1, got {args.min_probability}")
    if not args.output.parent.is_dir() or args.output.suffix.lower() not in (".png", ".jpg"):
        parser.error(f"--output must be a .png or .jpg in an existing folder, got {args.output}")
    if args.photograph and args.photograph.resolve() == args.output.resolve():
        parser.error(f"--output would overwrite the photograph, {args.output}")
    try:
        photograph = regions.open_photograph(args.photograph)
        classifier = regions.RegionClassifier(args.model)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    image = regions.prepare(photograph)
    with ascend_ops.npu.use_route(args.route) if args.route else contextlib.nullcontext():
        found = search(classifier, image, args.min_probability)
    found = [in_photograph(region, image, photograph) for region in found]
    for region in found:
        print(f"{region.probability:6.1%}  {region.label:<24} {region.box}")
    if not found:
        print(f"No window reaches --min-probability {args.min_probability}")
    draw(photograph, found).save(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
