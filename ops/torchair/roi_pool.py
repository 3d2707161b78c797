"""roi_pool, for which GE has no node with our answer."""

from ascend_ops.torchair._converters import OPS, refuse

for _op in OPS.roi_pool, OPS.roi_pool_with_argmax, OPS.roi_pool_backward:
    refuse(
        _op.default,
        "roi_pool: GE's ROIPooling rounds boxes another way, and before the 950 takes only "
        "float16; call it outside the compiled function, or use torch.compile's default backend",
    )
