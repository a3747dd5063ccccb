# SWDF-Net as published: its baseline, with the frequency branch.
# The ConvNeXt-V2 weights are CC BY-NC 4.0; swdf_convnextv1_fjmine.py has no such limit.
_base_ = ["../baselines/upernet_convnextv2_fjmine.py"]

model = dict(
    neck=dict(type="SWDFNeck", in_channels=[192, 384, 768], append=True),
    decode_head=dict(type="SWDFHead"),
)
