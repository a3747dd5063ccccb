# SWDF-Net on ISPRS Potsdam, with its CUG-FJMine recipe. The weights are CC BY-NC 4.0.
_base_ = [
    "../_base_/models/swdf_convnextv2.py",
    "../_base_/datasets/potsdam.py",
    "../_base_/schedules/convnext_56k.py",
    "../_base_/default_runtime.py",
]

model = dict(test_cfg=dict(mode="slide", crop_size=(256, 256), stride=(192, 192)))
