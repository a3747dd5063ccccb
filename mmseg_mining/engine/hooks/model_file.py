"""Ending a run with the model file."""

from dataclasses import replace
from pathlib import Path

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_mining import __version__
from mmseg_mining.engine.adaptation_setup import target_of
from mmseg_mining.engine.configuration import manifest_of
from mmseg_mining.engine.networks import inference_config, inference_weights
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard, write_model_file


@HOOKS.register_module()
class ModelFileHook(Hook):
    """Write the final weights to `WORK_DIR/model.safetensors`, with all that prediction needs."""

    priority = "LOWEST"

    @master_only
    def after_train(self, runner: Runner) -> None:
        manifest = manifest_of(runner.cfg)
        if manifest is None:
            runner.logger.warning(f"No {MODEL_FILE}: only a dataset folder describes its imagery.")
            return
        model = runner.network
        preprocessor, test_cfg = model.data_preprocessor, model.test_cfg or {}
        bands = len(manifest.imagery.bands)
        card = ModelCard(
            config=inference_config(runner.cfg.model),
            classes=manifest.classes,
            palette=manifest.palette,
            imagery=replace(
                (target_of(runner.cfg) or manifest).imagery,
                mean=preprocessor.mean.flatten().tolist()[:bands],
                std=preprocessor.std.flatten().tolist()[:bands],
            ),
            aux=manifest.aux if len(preprocessor.mean) > bands else None,
            window=max(test_cfg["crop_size"])
            if test_cfg.get("mode") == "slide"
            else manifest.tile_size,
            training={
                "config": Path(runner.cfg.filename or "").stem,
                "steps": runner.iter,
                "seed": runner.seed,
                "version": __version__,
            },
        )
        weights = inference_weights(model.state_dict())
        path = Path(runner.work_dir) / MODEL_FILE
        write_model_file(path, {k: v.cpu().contiguous().numpy() for k, v in weights.items()}, card)
        runner.logger.info(f"Wrote the model file {path}")
