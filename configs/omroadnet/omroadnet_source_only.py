# The same network, augmentation and steps, with no adaptation.
_base_ = ["./omroadnet_deepglobe2mine.py"]

model = dict(warm_up=1, pool_size=0)
