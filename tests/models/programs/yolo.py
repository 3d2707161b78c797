"""Ultralytics' YOLO11 on the CPU and the NPU. It applies no patch itself: `run` does."""

import copy
import sys
from unittest import mock

import numpy as np
import torch
from models.training import assert_a_mixed_precision_step_learns, assert_gradients_are_the_cpus

from ascend_ops.nms import NMS
from ascend_ops.testing import CPU_KERNELS, recorded_kernels

SIZE = 64
attempts = []


def refuse_the_network(event, arguments):
    """Ultralytics catches the error, so the attempt is also noted."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append((event, arguments))
        raise OSError("this test has no network")


def untrained_detector(images):
    """Its statistics are those of the images. With the first ones, all boxes would score alike."""
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg

    torch.manual_seed(0)
    detector = YOLO("yolo11n.yaml")
    detector.model.args = get_cfg()
    norms = [m for m in detector.model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        norm.reset_running_stats()
    with torch.no_grad():
        detector.model.train()(images)
    return detector


def detections(detector, picture, device):
    """And the kernels and routes that our NMS ran on."""
    with recorded_kernels() as ran:
        (found,) = copy.deepcopy(detector).predict(
            picture, imgsz=SIZE, conf=1e-6, iou=0.3, device=device, verbose=False
        )
    assert found.boxes.data.device.type == device
    return found.boxes.data.cpu(), [kernel for operator, kernel in ran if operator is NMS]


def main():
    sys.addaudithook(refuse_the_network)
    pictures = np.random.default_rng(0).integers(256, size=(4, SIZE, SIZE, 3), dtype=np.uint8)
    images = torch.from_numpy(pictures).flip(3).permute(0, 3, 1, 2).contiguous() / 255
    detector = untrained_detector(images)

    on_cpu, ran = detections(detector, pictures[0], "cpu")
    assert len(ran) == 1 and ran[0] in CPU_KERNELS
    assert 10 < len(on_cpu) < 8 * 8 + 4 * 4 + 2 * 2  # of so many anchors, NMS drops some
    on_npu, ran = detections(detector, pictures[0], "npu")
    assert ran.count("host") == 2  # once to warm up
    torch.testing.assert_close(on_npu, on_cpu, rtol=1e-3, atol=1e-6)

    # The peer is the NMS that Ultralytics has for where there is no torchvision.
    with mock.patch("torchvision.ops.nms", sys.modules["ultralytics.utils.nms"].TorchNMS.nms):
        expected, ran = detections(detector, pictures[0], "cpu")
    assert not ran and torch.equal(on_cpu, expected)

    def loss(model, device):
        batch = {
            "img": images,
            "batch_idx": torch.tensor([0.0, 1, 1]),
            "cls": torch.tensor([[3.0], [0], [17]]),
            "bboxes": torch.tensor(
                [[0.5, 0.5, 0.6, 0.7], [0.3, 0.4, 0.5, 0.3], [0.7] * 2 + [0.4] * 2]
            ),
        }
        return model({name: value.to(device) for name, value in batch.items()})[0].sum()

    assert_gradients_are_the_cpus(detector.model, loss)
    # The targets follow the predictions, so a smaller step raises the loss, on the CPU too.
    assert_a_mixed_precision_step_learns(detector.model, loss, rate=1e-5)
    assert not attempts, attempts


if __name__ == "__main__":
    main()
