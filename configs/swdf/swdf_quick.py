# A small SWDF-Net that trains on two CPU cores in five minutes.
_base_ = ["../baselines/upernet_quick.py"]

model = dict(
    neck=dict(
        type="SWDFNeck",
        in_channels=[80, 160, 320],
        append=True,
        bottleneck=48,
        wmfe_cfg=dict(expand=1),
    ),
    decode_head=dict(type="SWDFHead"),
)
