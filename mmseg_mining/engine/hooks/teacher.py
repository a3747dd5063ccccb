"""Giving a distilling model its teacher."""

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_mining.engine.networks import load_model


@HOOKS.register_module()
class TeacherHook(Hook):
    """Load the model file that the config's `teacher` names."""

    def before_train(self, runner: Runner) -> None:
        runner.network.set_teacher(load_model(runner.cfg.teacher)[0])
