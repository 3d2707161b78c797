"""roi_align beside torchvision's, ONNX Runtime's and OpenVINO's."""

from functools import partial

from cases import _roi

headline = partial(_roi.headline, "roi_align", {"vgg": 6, "fpn": 6, "large": 6})
tiny = partial(_roi.tiny, "roi_align")
cliffs = partial(_roi.cliffs, "roi_align")
growth = partial(_roi.growth, "roi_align")
usages = partial(_roi.usages, "roi_align")
