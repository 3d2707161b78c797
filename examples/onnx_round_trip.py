"""Export the demo's classifier to ONNX, run it in ONNX Runtime, load it back and compile it."""

import argparse
import sys
import tempfile
from pathlib import Path

import onnxruntime
import regions
import skimage.data
import torch
from PIL import Image

import ascend_ops


def export(classifier: torch.nn.Module, image: torch.Tensor, path: Path) -> None:
    free = torch.export.Dim.DYNAMIC
    torch.onnx.export(
        classifier,
        (image, regions.windows(image)),
        path,
        dynamo=True,
        opset_version=18,  # the newest opset that CANN's importer accepts
        custom_translation_table=ascend_ops.onnx.translations(),
        dynamic_shapes={"image": {2: free, 3: free}, "boxes": {0: free}},
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=regions.DEFAULT_MODEL, help="a ResNet's name or folder")
    parser.add_argument("--backend", default="inductor", help="for torch.compile")
    args = parser.parse_args()

    classifier = regions.RegionClassifier(args.model)
    # The images differ in size and box count, but share one file and one compiled graph.
    photographs = {"coffee": skimage.data.coffee(), "astronaut": skimage.data.astronaut()}
    images = {name: regions.prepare(Image.fromarray(data)) for name, data in photographs.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "regions.onnx")
        export(classifier, images["coffee"], path)
        session = onnxruntime.InferenceSession(path)
        loaded = ascend_ops.onnx.load(path)

    def in_onnx_runtime(image: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        (logits,) = session.run(None, {"image": image.numpy(), "boxes": boxes.numpy()})
        return torch.from_numpy(logits)

    ways = {
        "PyTorch": classifier,
        "ONNX Runtime": in_onnx_runtime,
        "loaded": loaded,
        "loaded, compiled": torch.compile(
            loaded, backend=args.backend, fullgraph=True, dynamic=True
        ),
    }
    for name, image in images.items():
        boxes, labels = regions.windows(image), set()
        with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
            results = {way: run(image, boxes) for way, run in ways.items()}
        for way, logits in results.items():
            found = ", ".join(
                r.label for r in regions.find_regions(logits, boxes, classifier.labels)
            )
            difference = (logits - results["PyTorch"]).abs().max()
            print(f"{name:<10} {way:<17} {found}  (logits within {difference:.0e})")
            labels.add(found)
        if len(labels) > 1:
            sys.exit(f"The labels for {name} differ")


if __name__ == "__main__":
    main()
