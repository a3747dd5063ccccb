# The backbone alone: a plain ResNet-50 and the decoder.
_base_ = ["./mplnet_ablation_no_prompt.py"]

model = dict(backbone=dict(inner_channels=[0, 0, 0, 0, 0]))
