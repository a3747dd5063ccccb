_base_ = ["./quick.py"]

# What the second modality shows plainly, the image may show by a faint tint alone.
_base_.train_dataloader.dataset.pipeline[5].update(band_offset=0.1, band_gain=0.05)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1.0))))
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_iters=1800, val_interval=300)
default_hooks = dict(checkpoint=dict(interval=300))
