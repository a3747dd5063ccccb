# The quick schedule for mines, chosen by cross-validation: see docs/results.md.
_base_ = ["./quick.py"]

# Trained, a backbone's first stage can lose what it knew. Frozen, it also costs less.
frozen_levels = 1

_base_.train_dataloader.dataset.pipeline[5].band_offset = 1.0
optim_wrapper = dict(
    optimizer=dict(lr=2e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
train_cfg = dict(val_interval=500)
