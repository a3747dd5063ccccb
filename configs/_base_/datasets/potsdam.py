# ISPRS Potsdam, after `mmseg-mining convert potsdam SOURCE --out data/potsdam`.
_base_ = ["./vaihingen.py"]

data_root = "data/potsdam"
train_dataloader = dict(dataset=dict(data_root=data_root))
val_dataloader = dict(dataset=dict(data_root=data_root))
test_dataloader = dict(dataset=dict(data_root=data_root))
