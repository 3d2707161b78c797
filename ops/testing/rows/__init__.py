"""One row per operator."""

from ascend_ops.testing.rows import complex, nms, roi, var_mean, views

TABLE = (
    views.UNSQUEEZE,
    views.RESHAPE,
    complex.COMPLEX,
    var_mean.VAR_MEAN,
    roi.ROI_POOL,
    roi.ROI_ALIGN,
    nms.NMS,
    nms.BATCHED_NMS,
)
