"""Carrying a run on. The checkpoint says how far it came, and the config how it goes on."""

import warnings
from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmseg_mining.engine.work_dir import BEST_CHECKPOINT
from mmseg_mining.errors import InputError


def prepare_resume(runner: Runner, checkpoint: dict[str, Any], source: Path) -> dict[str, Any]:
    """Bring the runner's schedule to a checkpoint's step, and return what mmengine may load of it.

    mmengine would restore the stored rates and schedules, whatever the config now says. It would
    also run the stored config, and delete the stored path of the best checkpoint.
    """
    meta = checkpoint.get("meta", {})
    if not {"iter", "epoch"} <= meta.keys():
        raise InputError(source, "holds no run to resume.", "Start from it with load_from alone.")
    meta.pop("config", None)
    info = checkpoint.get("message_hub", {}).get("runtime_info", {})
    _check_position(runner, meta, info, source)
    _keep_own_best(runner, info)

    wrapper, schedules = runner.optim_wrapper, runner.param_schedulers
    stored, states = checkpoint.get("optimizer"), checkpoint.pop("param_schedulers", None)
    if isinstance(wrapper, OptimWrapperDict):
        parts = [
            (
                own,
                (schedules or {}).get(name, []),
                (stored or {}).get(name),
                (states or {}).get(name),
            )
            for name, own in wrapper.items()
        ]
    else:
        parts = [(wrapper, schedules or [], stored, states)]
    for own, schedulers, optimizer, scheduler_states in parts:
        if optimizer:
            _check_optimizer(own, optimizer, source)
        if optimizer and scheduler_states and any(map(_follows_scores, schedulers)):
            _restore(own, schedulers, optimizer, scheduler_states)
        else:
            _replay(schedulers, meta["iter"], meta["epoch"], len(runner.train_dataloader))
        if optimizer:
            optimizer["param_groups"] = own.optimizer.state_dict()["param_groups"]
            optimizer.pop("base_param_settings", None)
    hub = {"log_scalars": {}, "runtime_info": info, "resumed_keys": dict.fromkeys(info, True)}
    return checkpoint | {"message_hub": hub}


def best_metrics(runner: Runner) -> list[str]:
    """The scores that `save_best` names."""
    hooks = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]
    return [name for hook in hooks for name in hook.save_best or []]


def _check_position(runner: Runner, meta: dict, info: dict, source: Path) -> None:
    done, length, unit, option = meta["iter"], runner.max_iters, "step", "max_iters"
    if isinstance(runner.train_loop, EpochBasedTrainLoop):
        # The loop restarts an epoch from its first step. The checkpoint may be from any step, and
        # from epochs of another length.
        if info.get("max_iters") and info.get("max_epochs"):
            meta["epoch"] = meta["iter"] * info["max_epochs"] // info["max_iters"]
        meta["iter"] = meta["epoch"] * len(runner.train_dataloader)
        done, length, unit, option = meta["epoch"], runner.max_epochs, "epoch", "max_epochs"
    # A run's own last checkpoint may have nothing left to do but write the model file.
    is_own = source.parent.resolve() == Path(runner.work_dir).resolve()
    if done > length or (done == length and not is_own):
        raise InputError(
            source,
            f"is at {unit} {done} already, and the run is to end at {length}.",
            f"Raise train_cfg.{option}. To fine-tune it, give it as load_from, in a new "
            "--work-dir and without --resume.",
        )


def _keep_own_best(runner: Runner, info: dict[str, Any]) -> None:
    """Forget a best score whose weights are not in the work folder, or whose metric changed."""
    metrics = [x.replace("/", "_") for x in best_metrics(runner)]
    for key in [key for key in info if key.startswith("best_ckpt")]:
        path = Path(runner.work_dir, Path(str(info[key])).name)
        name = BEST_CHECKPOINT.fullmatch(path.name)
        if name and path.is_file() and (name["metric"] in metrics or metrics == ["auto"]):
            info[key] = str(path)
        else:
            del info[key]
            info.pop(key.replace("best_ckpt", "best_score"), None)


def _check_optimizer(wrapper: OptimWrapper, stored: dict[str, Any], source: Path) -> None:
    new, old = wrapper.optimizer.param_groups, stored["param_groups"]
    sizes = [[len(group["params"]) for group in groups] for groups in (new, old)]
    # Later versions of torch add settings, but two optimisers each have some that the other lacks.
    first, second = ({key for key in x[0] if not key.startswith("initial_")} for x in (new, old))
    if sizes[0] != sizes[1] or (first - second and second - first):
        raise InputError(
            source,
            "was trained with another optimiser, or other parameter groups.",
            "Resume with those. To fine-tune it, give it as load_from, in a new --work-dir and "
            "without --resume.",
        )


def _replay(schedulers: list[Any], steps: int, epochs: int, epoch_length: int) -> None:
    """Step new schedulers as a straight run would have. Each value comes from the one before."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `scheduler.step")
        for step in range(1, steps + 1):
            ends_epoch = step % epoch_length == 0 and step // epoch_length <= epochs
            for by_epoch in [False, True] if ends_epoch else [False]:
                for scheduler in schedulers:
                    if scheduler.by_epoch == by_epoch:
                        scheduler.step()


def _follows_scores(scheduler: Any) -> bool:
    return getattr(scheduler, "need_val_args", False)


def _restore(wrapper: OptimWrapper, schedulers: list[Any], stored: dict, states: list) -> None:
    """Cuts that followed validation scores cannot be replayed, so they carry over as a factor."""
    groups = [*stored["param_groups"], stored.get("base_param_settings", {})]
    for new, old in zip(wrapper.param_groups, groups, strict=False):
        if old.get("initial_lr"):
            new["lr"] = old["lr"] * (new["initial_lr"] / old["initial_lr"])
    for scheduler, state in zip(schedulers, states, strict=False):
        scheduler.load_state_dict({**state, "end": scheduler.end})
