# The MPLNet paper's optimiser. Each dataset's config sets the number of steps.
_base_ = ["./adamw_56k.py"]

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="SGD", lr=5e-4, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = [dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False)]
