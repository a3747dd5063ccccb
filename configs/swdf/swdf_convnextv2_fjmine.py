# SWDF-Net as published.
# The ConvNeXt-V2 weights are CC BY-NC 4.0; swdf_convnextv1_fjmine.py has no such limit.
_base_ = [
    "../_base_/models/swdf_convnextv2.py",
    "../_base_/datasets/fjmine.py",
    "../_base_/schedules/convnext_56k.py",
    "../_base_/default_runtime.py",
]
