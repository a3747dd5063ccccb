# SWDF-Net: its baseline, with the frequency branch.
_base_ = ["./upernet_convnextv2.py"]

model = dict(
    neck=dict(type="SWDFNeck", in_channels=[192, 384, 768], append=True),
    decode_head=dict(type="SWDFHead"),
)
