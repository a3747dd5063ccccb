"""MMEngine's Runner, made to fit itself to a dataset folder and to work without a GPU."""

import atexit
import copy
import io
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import count
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.config import Config
from mmengine.dist import barrier, is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.model import (
    BaseTTAModel,
    MMDistributedDataParallel,
    is_model_wrapper,
    revert_sync_batchnorm,
)
from mmengine.runner import Runner
from mmseg.registry import RUNNERS
from torch import nn

from mmseg_mining.engine.compatibility import (
    fix_class_weights,
    skip_trained_batches,
    without_missing_options,
)
from mmseg_mining.engine.config import ResolvedConfig, resolve_config
from mmseg_mining.engine.config_files import name_of
from mmseg_mining.engine.console import shorten_console
from mmseg_mining.engine.earlier_runs import fit_to_earlier_run
from mmseg_mining.engine.fitting import folder_of
from mmseg_mining.engine.freezing import freeze_first_levels
from mmseg_mining.engine.packages import missing_module, missing_package
from mmseg_mining.engine.pretrained import (
    complete_pretrained,
    load_for_fine_tuning,
    pretrained_parts,
)
from mmseg_mining.engine.resuming import prepare_resume
from mmseg_mining.engine.usual_metrics import with_usual_metrics
from mmseg_mining.engine.work_dir import (
    can_save_config,
    check_prediction_folders,
    check_work_dir,
    checkpoint_to_resume,
    checkpoints,
    claim_work_dir,
    run_files,
)
from mmseg_mining.errors import InputError
from mmseg_mining.files import staged_file
from mmseg_mining.io.model_file import MODEL_FILE
from mmseg_mining.models.checkpoints import (
    guarded_loading,
    load_exactly,
    read_checkpoint,
    read_weights,
    weights_in,
)
from mmseg_mining.models.devices import choose_device, move_to
from mmseg_mining.models.layers import CrossScan
from mmseg_mining.models.layers.norm import allow_batch_of_one
from mmseg_mining.models.loading import inference_weights
from mmseg_mining.ops.scan_backends import backend_for
from mmseg_mining.preparation.checking import check_dataset
from mmseg_mining.quiet import without_advice
from mmseg_mining.runtime import keeping_freed_memory

ALWAYS_ON_HOOKS = (
    "FiniteLossHook",
    "SharedBuffersHook",
    "BestWeightsHook",
    "CollapseHook",
    "ModelFileHook",
)
_RUN_NUMBERS = count(1)


@RUNNERS.register_module()
class MiningRunner(Runner):
    """The runner of every shipped config. mmseg's own train script finds it by `runner_type`.

    It reads five further config keys: `device`; `overwrite`, to replace the run in the work folder;
    `frozen_levels`, of the backbone; `trust_checkpoints`, to open checkpoints that pickle code; and
    `check_data`, which False turns off.

    Attributes:
        record: What hooks add to the model file's `training`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record: dict[str, Any] = {}
        self._overwrites = False
        cfg = kwargs.get("cfg") or {}
        self.device = choose_device(cfg.get("device"))
        for split in ("val", "test") if cfg else ():
            kwargs[f"{split}_evaluator"] = with_usual_metrics(cfg, split)
        super().__init__(*args, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "MiningRunner":
        if isinstance(cfg, ResolvedConfig):
            cfg = copy.deepcopy(cfg)
        else:
            cfg = resolve_config(cfg if isinstance(cfg, Config) else Config(cfg))
        with claim_work_dir(cfg):
            if cfg.get("train_cfg"):
                check_work_dir(cfg)
                _check_data(cfg)
            else:
                check_prediction_folders(cfg)
            resumed = checkpoint_to_resume(cfg.work_dir, cfg.get("resume"), cfg.get("load_from"))
            fit_to_earlier_run(cfg, resumed or cfg.get("load_from"), bool(resumed))
            # Taken out, so that the config saved with the run cannot overwrite it later, unasked.
            overwrite = cfg.pop("overwrite", False)
            # mmengine keeps loggers and visualizers by name, so runs in one process would share.
            name = cfg.get("experiment_name") or Path(cfg.work_dir).name
            cfg.experiment_name = f"{name}_{next(_RUN_NUMBERS)}"
            (cfg.get("visualizer") or {}).pop("name", None)
            runner = super().from_cfg(cfg)
        runner._overwrites = overwrite
        return runner

    def train(self) -> nn.Module:
        with claim_work_dir(self.cfg), self._running():
            return super().train()

    def test(self) -> dict:
        with self._running():
            return super().test()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """mmengine's registries keep a runner alive, and its loaders' processes with it."""
        try:
            with keeping_freed_memory():
                yield
        finally:
            for loop in (self._train_loop, self._val_loop, self._test_loop):
                batches = getattr(getattr(loop, "dataloader", None), "_iterator", None)
                if batches is not None:
                    batches._shutdown_workers()
                    loop.dataloader._iterator = None

    @property
    def network(self) -> nn.Module:
        """The model, out of its wrappers."""
        model = self.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        return model

    def setup_env(self, env_cfg: dict) -> None:
        is_cuda = self.device.type == "cuda"
        if is_cuda:
            torch.cuda.set_device(self.device)
        if self.distributed and not is_distributed():
            self._check_launcher()
            # mmengine's launchers select a GPU whatever the back end, and Windows has no NCCL.
            if not (is_cuda and torch.distributed.is_nccl_available()):
                torch.distributed.init_process_group("gloo")
                atexit.register(_leave_process_group)
        if platform.system() == "Darwin":  # its system libraries do not survive a fork
            env_cfg = {
                **env_cfg,
                "mp_cfg": {**env_cfg.get("mp_cfg", {}), "mp_start_method": "spawn"},
            }
        super().setup_env(env_cfg)
        if is_cuda:  # Slurm's launcher has only now said which GPU is this process's
            self.device = torch.device("cuda", torch.cuda.current_device())

    def _check_launcher(self) -> None:
        if self.device.type != "cuda" and self.launcher != "pytorch":
            raise InputError(
                f"--launcher {self.launcher}",
                "needs a GPU, and none was found.",
                "For several CPU processes, use tools/dist_train.sh or torchrun.",
            )
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if self.device.type == "cuda" and processes > (gpus := torch.cuda.device_count()):
            raise InputError(
                f"{processes} processes",
                f"cannot share {gpus} GPU(s).",
                "Start one for each GPU, or give --device cpu.",
            )

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        shorten_console(logger)
        return logger

    def build_model(self, model: nn.Module | dict) -> nn.Module:
        try:
            with guarded_loading(self._trusts_checkpoints):
                built = super().build_model(model)
        except Exception as error:  # any registered part may fail, in any way
            if package := missing_module(error):
                raise missing_package(name_of(self.cfg), package) from error
            raise InputError(
                name_of(self.cfg),
                f"its model cannot be built ({type(error).__name__}: {error}).",
                "Correct the model's settings. If timm could not fetch its weights, check the "
                "connection, or ask for a random start with "
                "--cfg-options model.backbone.pretrained=False.",
            ) from error
        fix_class_weights(built)
        freeze_first_levels(built, self.cfg)
        return built

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, dict):
            usual = {"pin_memory": self.device.type == "cuda"}
            dataloader = {**usual, "persistent_workers": True, **dataloader}
            dataloader["persistent_workers"] &= bool(dataloader.get("num_workers"))
        return super().build_dataloader(dataloader, *args, **kwargs)

    def build_evaluator(self, evaluator: Any) -> Any:
        try:
            return super().build_evaluator(evaluator)
        except TypeError as error:
            raise InputError(
                name_of(self.cfg),
                f"its metrics cannot be built ({error}).",
                "Correct their settings. --data puts ConfusionMetric in place of mmseg's; "
                "for theirs, set the evaluator's type too.",
            ) from error

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        model = move_to(model, self.device)
        if not self.distributed:
            model = revert_sync_batchnorm(model)
        elif self.device.type == "cuda":
            model = super().wrap_model(model_wrapper_cfg, model)
        else:  # SyncBN and `device_ids` are for CUDA only
            model = MMDistributedDataParallel(
                module=revert_sync_batchnorm(model),
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
        self.logger.info(f"Device: {self.device}")
        allow_batch_of_one(model)
        is_training = bool(self.cfg.get("train_cfg"))
        scans = [module for module in model.modules() if isinstance(module, CrossScan)]
        for choice in {str(backend_for(scan.D.device, scan.states, is_training)) for scan in scans}:
            self.logger.info(f"Selective scan: {choice}")
        return model

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        is_amp = optim_wrapper.get("type") == "AmpOptimWrapper"
        if is_amp and self.device.type == "mps":
            raise InputError("--amp", "does not work on Apple's GPU.", "Leave it out.")
        if is_amp and self.device.type == "cpu":
            optim_wrapper = {
                key: value
                for key, value in {**optim_wrapper, "type": "CpuAmpOptimWrapper"}.items()
                if key not in ("loss_scale", "dtype")
            }
        with redirect_stdout(io.StringIO()) as printed:  # mmseg's constructors list every parameter
            built = super().build_optim_wrapper(without_missing_options(optim_wrapper))
        if printed.getvalue():
            self.logger.info(f"paramwise_options:\n{printed.getvalue()}")
        return built

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        always = [{"type": f"mmseg.{name}"} for name in ALWAYS_ON_HOOKS]
        super().register_hooks(default_hooks, [*always, *(custom_hooks or [])])

    def dump_config(self) -> None:
        # A test must not replace the config that a run left in the same folder.
        if self.cfg.get("train_cfg") and (not self.cfg.filename or can_save_config(self.cfg)):
            super().dump_config()

    def _init_model_weights(self) -> None:
        if self._weights_to_resume():
            return
        parts = [
            (module, read_weights(source, self._trusts_checkpoints), source)
            for module, source in pretrained_parts(self.network)
        ]
        with guarded_loading(self._trusts_checkpoints):
            super()._init_model_weights()
        for part in parts:
            complete_pretrained(*part)

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        if checkpoint := self._weights_to_resume():
            self.resume(checkpoint)
            skip_trained_batches(self.train_loop)
            return
        if self._load_from:
            self.load_checkpoint(self._load_from)
        if self._overwrites and self.rank == 0:
            for path in run_files(Path(self.work_dir)):
                path.unlink()
        barrier()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename, self._trusts_checkpoints)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        weights = weights_in(checkpoint)
        if not self.cfg.get("train_cfg"):
            load_exactly(self.network, inference_weights(self.network, weights), filename)
        elif self._weights_to_resume():
            load_exactly(self.network, weights, filename)
            checkpoint = prepare_resume(self, checkpoint, Path(filename))
        else:
            load_for_fine_tuning(self.network, weights, filename)
        self._has_loaded = True
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        with staged_file(Path(out_dir) / filename) as stage:
            super().save_checkpoint(out_dir, stage.name, *args, **kwargs)

    @property
    def _trusts_checkpoints(self) -> bool:
        return self.cfg.get("trust_checkpoints", False)

    def _weights_to_resume(self) -> str | None:
        return checkpoint_to_resume(self.work_dir, self._resume, self._load_from)


def run_training(cfg: ResolvedConfig) -> Path:
    """Train, and return the path of the model file."""
    if not cfg.get("train_cfg"):
        remedy = "Add one to its _base_, as the shipped configs do."
        raise InputError(name_of(cfg), "has no training schedule.", remedy)
    with without_advice():
        RUNNERS.build(cfg).train()
    return Path(cfg.work_dir) / MODEL_FILE


def run_test(cfg: ResolvedConfig) -> dict[str, float]:
    with without_advice():
        return RUNNERS.build(cfg).test()


def _check_data(cfg: Config) -> None:
    """The quick part of `check`, on what a new run trains on."""
    if not cfg.get("check_data", True) or (cfg.get("resume") and checkpoints(Path(cfg.work_dir))):
        return
    if root := folder_of(cfg.train_dataloader):
        check_dataset(root, thorough=False).raise_on_problems()
    for key in ("target_root", "unlabelled_root"):
        if other := cfg.train_dataloader.dataset.get(key):
            check_dataset(Path(other), thorough=False, with_masks=False).raise_on_problems()


def _leave_process_group() -> None:
    """Gloo's threads can abort a process whose interpreter ends before they do."""
    if is_distributed():
        torch.distributed.destroy_process_group()
