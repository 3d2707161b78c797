"""These tests have a process of their own, since MMDetection3D demands an older MMCV."""

import sys

from openmmlab.packages import MMDET3D, SEARCH_PATH

import ascend_ops

sys.path.extend([str(MMDET3D), *SEARCH_PATH])
ascend_ops.patch_mmcv()
