_base_ = ["../omroadnet_deepglobe2mine.py"]

model = dict(identity_weight=0)
