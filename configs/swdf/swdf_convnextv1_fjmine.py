# SWDF-Net on ConvNeXt-V1 tiny: the same widths, with weights under Apache-2.0.
_base_ = ["./swdf_convnextv2_fjmine.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="TIMMBackbone",
        model_name="convnext_tiny.fb_in22k_ft_in1k",
        pretrained=True,
        drop_path_rate=0.4,
    )
)
# mmseg's stage-wise rates know only mmpretrain's layer names.
optim_wrapper = dict(
    constructor="DefaultOptimWrapperConstructor",
    paramwise_cfg=dict(_delete_=True, flat_decay_mult=0.0),
)
