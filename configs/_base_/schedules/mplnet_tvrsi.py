# The paper gives no length for TV-RSI. This is Potsdam's: 14 epochs in batches of 8.
_base_ = ["../datasets/tvrsi.py", "./sgd_poly.py", "../default_runtime.py"]

train_dataloader = dict(batch_size=8)
train_cfg = dict(max_iters=121000)
