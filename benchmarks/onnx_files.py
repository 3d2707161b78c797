"""Loaded ONNX files beside ONNX Runtime. torch's exporter writes them from torchvision's models."""

import io
import warnings
from collections.abc import Iterator

import onnx
import torch
from detector_models import untrained
from detectors import CLASSES
from inputs import detector_output, random_boxes
from measure import Case
from onnx_peer import onnx_session
from torch import Tensor
from torchvision import models

import ascend_ops

_NMS = """<ir_version: 8, opset_import: ["" : 18]>
    graph (float[] boxes, float[] scores) => (int64[] kept)
    <int64 most={100}, float iou={0.5}, float least={%f}> {
        kept = NonMaxSuppression(boxes, scores, most, iou, least) }"""


def onnx_cases() -> Iterator[Case]:
    image = torch.rand(1, 3, 480, 640)
    detector = untrained("fasterrcnn_mobilenet_v3_large_320_fpn", image, num_classes=CLASSES)
    # Near-ties may swap two detections, so the sorted scores are what must agree.
    yield _case("Faster R-CNN, MobileNetV3", _exported(detector, image), [image], output=2)

    segmenter = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    yield _case("DeepLabV3, MobileNetV3", _exported(segmenter, image), [image])

    image = torch.rand(1, 3, 224, 224)
    yield _case("ViT-B/32", _exported(_with_a_random_head(models.vit_b_32()), image), [image])


def suppression_cases() -> Iterator[Case]:
    inputs = [random_boxes(25_200, 640, 640, (16, 256))[None], torch.rand(1, 80, 25_200)]
    name = "NonMaxSuppression: 25,200 boxes, 80 classes, a limit of 100"
    yield _case(name, onnx.parser.parse_model(_NMS % 0), inputs, must_win=True)
    for count in 25_200, 8400:
        boxes, scores = detector_output(count, 80)
        name = f"NonMaxSuppression: {count:,} boxes, 80 classes, a limit of 100, few scores pass"
        model = onnx.parser.parse_model(_NMS % 0.25)
        yield _case(name, model, [boxes, scores.mT.contiguous()], must_win=True)


def _with_a_random_head(model: models.VisionTransformer) -> models.VisionTransformer:
    model.heads.head.reset_parameters()  # it starts as zeros, on which any two runtimes agree
    return model


def _exported(model: torch.nn.Module, image: Tensor) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about torchvision's code
        torch.onnx.export(model.eval(), (image,), file, dynamo=False, opset_version=18)
    return onnx.load_from_string(file.getvalue())


def _case(
    name: str, model: onnx.ModelProto, inputs: list[Tensor], output: int = 0, must_win: bool = False
) -> Case:
    module, session = ascend_ops.onnx.load(model), onnx_session(model)
    feed = {value.name: x.numpy() for value, x in zip(session.get_inputs(), inputs, strict=True)}

    def ours() -> Tensor:
        with torch.no_grad():
            results = module(*inputs)
        return results[output] if isinstance(results, tuple) else results

    peers = {"ONNX Runtime": lambda: session.run(None, feed)[output]}
    return Case("loaded", name, ours, peers, tolerance=1e-3, must_win=must_win)
