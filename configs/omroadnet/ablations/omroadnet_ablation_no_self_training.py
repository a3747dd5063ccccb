_base_ = ["../omroadnet_deepglobe2mine.py"]

model = dict(pool_size=0)
