# 280 epochs of 15 tiles of about 2500 x 2000 pixels, in batches of 8 crops of 256 pixels.
_base_ = ["../datasets/vaihingen.py", "./sgd_poly.py", "../default_runtime.py"]

train_dataloader = dict(batch_size=8)
train_cfg = dict(max_iters=40000)
