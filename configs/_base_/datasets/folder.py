# Any dataset folder. `--data` replaces the path, and the runner gives the model the folder's
# classes, bands and normalisation.
data_root = "data/mines"

train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.5, 2.0)),
    dict(type="RandomCrop", crop_size=(256, 256), cat_max_ratio=0.99),
    dict(type="RandomDihedral"),
    dict(type="RandomRadiometry"),
    dict(type="PackSegInputs"),
]
test_pipeline = [
    # This is LoadRaster, under the name that mmseg's inference API looks for.
    dict(type="LoadImageFromFile", _scope_="mmseg_mining"),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
tta_pipeline = [
    dict(type="LoadRaster"),
    dict(
        type="TestTimeAug",
        transforms=[
            [
                dict(type="RandomFlip", prob=0.0),
                dict(type="RandomFlip", prob=1.0, direction="horizontal"),
                dict(type="RandomFlip", prob=1.0, direction="vertical"),
            ],
            [dict(type="LoadAnnotations")],
            [dict(type="PackSegInputs")],
        ],
    ),
]

train_dataloader = dict(
    batch_size=4,
    num_workers=2,
    sampler=dict(type="ForegroundSampler"),
    dataset=dict(type="FolderDataset", data_root=data_root, split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="FolderDataset", data_root=data_root, split="val", pipeline=test_pipeline),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], split="test"))

val_evaluator = dict(type="ConfusionMetric")
test_evaluator = dict(type="ConfusionMetric")
