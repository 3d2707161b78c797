"""roi_pool beside torchvision's, ONNX Runtime's and OpenVINO's."""

from functools import partial

from cases import _roi

headline = partial(_roi.headline, "roi_pool", {"vgg": 3, "fpn": 3, "large": 2})
tiny = partial(_roi.tiny, "roi_pool")
cliffs = partial(_roi.cliffs, "roi_pool")
growth = partial(_roi.growth, "roi_pool")
usages = partial(_roi.usages, "roi_pool")
