# CUG-FJMine, after `mmseg-mining convert fjmine SOURCE --out data/fjmine`.
_base_ = ["./folder.py"]

data_root = "data/fjmine"
train_dataloader = dict(dataset=dict(type="FJMineDataset", data_root=data_root))
val_dataloader = dict(dataset=dict(type="FJMineDataset", data_root=data_root))
test_dataloader = dict(dataset=dict(type="FJMineDataset", data_root=data_root))
