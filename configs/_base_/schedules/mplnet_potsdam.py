# 80 epochs of 22 tiles of 6000 x 6000 pixels, in batches of 8 crops of 256 pixels.
_base_ = ["../datasets/potsdam.py", "./sgd_poly.py", "../default_runtime.py"]

train_dataloader = dict(batch_size=8)
train_cfg = dict(max_iters=121000)
