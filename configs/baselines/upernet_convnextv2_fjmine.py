# The SWDF-Net paper's baseline. Its ConvNeXt-V2 weights are CC BY-NC 4.0.
_base_ = [
    "../_base_/models/upernet_convnextv2.py",
    "../_base_/datasets/fjmine.py",
    "../_base_/schedules/convnext_56k.py",
    "../_base_/default_runtime.py",
]
