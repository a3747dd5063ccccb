_base_ = ["../omroadnet_deepglobe2mine.py"]

model = dict(backbone=dict(attention=None))
