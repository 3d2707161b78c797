"""roi_align beside torchvision's and ONNX Runtime's."""

from functools import partial

from cases import _roi

headline = partial(_roi.headline, "roi_align", forward_target=6)
tiny = partial(_roi.tiny, "roi_align")
cliffs = partial(_roi.cliffs, "roi_align")
growth = partial(_roi.growth, "roi_align")
