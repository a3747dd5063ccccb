# No pre-training, supervised loss, gradient reversal or histogram matching.
_base_ = ["../omroadnet_deepglobe2mine.py"]

model = dict(warm_up=0, source_weight=0, reversal_weight=0, match_histograms=False)
train_cfg = dict(max_iters=43200)
