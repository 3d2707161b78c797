"""roi_pool beside torchvision's and ONNX Runtime's."""

from functools import partial

from cases import _roi

headline = partial(_roi.headline, "roi_pool", forward_target=20)
tiny = partial(_roi.tiny, "roi_pool")
cliffs = partial(_roi.cliffs, "roi_pool")
growth = partial(_roi.growth, "roi_pool")
