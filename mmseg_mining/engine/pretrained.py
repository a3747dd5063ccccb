"""Making sure that a pretrained start is one. mmengine only warns when weights do not fit."""

from collections.abc import Iterator, Mapping

import torch
from mmengine.logging import print_log
from timm.models import adapt_input_conv
from torch import Tensor, nn

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.models.checkpoints import mismatched_keys
from mmseg_mining.models.loading import inference_weights

# Segmentation adds a few layers, such as output norms, that a classifier's weights lack.
MOST_UNFILLED = 0.1


def pretrained_parts(model: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Each module that its `init_cfg` loads from a checkpoint, and where that is."""
    for module in model.modules():
        rules = getattr(module, "init_cfg", None) or []
        for rule in [rules] if isinstance(rules, Mapping) else rules:
            if rule.get("type") == "Pretrained":
                yield module, rule["checkpoint"]


def complete_pretrained(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """After `init_weights`, adapt the stem to the band count, and check that the rest arrived.

    Tensors are matched by value, since backbones rename keys as they load them.
    """
    offered = {_fingerprint(tensor) for tensor in weights.values()}
    parameters = dict(module.named_parameters())
    unfilled = [
        name
        for name, parameter in parameters.items()
        if _fingerprint(parameter) not in offered and not _adapt_stem(name, parameter, weights)
    ]
    if len(unfilled) > MOST_UNFILLED * len(parameters):
        raise InputError(
            source,
            f"does not fit {type(module).__name__}, and leaves these at random:"
            + bullet_list(unfilled, 5),
            "Give weights of the same architecture and check init_cfg's prefix, or ask for a "
            "random start with --cfg-options model.backbone.init_cfg=None.",
        )


def load_for_fine_tuning(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Load what fits. The classes and bands may be new, and the normalisation is the new data's."""
    skipped = {key for key in model.state_dict() if "data_preprocessor." in key}
    gaps = mismatched_keys(model, weights).keys() - skipped
    network = inference_weights(model, model.state_dict()).keys()
    if len(gaps & network) > len(network) / 2:
        raise InputError(
            source,
            f"fills less than half of the network; it lacks:{bullet_list(sorted(gaps), 5)}",
            "Give load_from a model of the same architecture.",
        )
    fitting = {key: weights[key] for key in model.state_dict().keys() - gaps - skipped}
    model.load_state_dict({**model.state_dict(), **fitting})
    parameters = dict(model.named_parameters())
    fresh = [
        k
        for k in sorted(gaps & network)
        if k in parameters and not _adapt_stem(k, parameters[k], weights)
    ]
    print_log(f"Loaded {source}. Starting afresh: {', '.join(fresh) or 'nothing'}", "current")


def _fingerprint(tensor: Tensor) -> tuple:
    flat = tensor.detach().flatten()
    return (*tensor.shape, *flat[:: max(1, len(flat) // 8)].float().tolist())


def _adapt_stem(name: str, parameter: Tensor, weights: Mapping[str, Tensor]) -> bool:
    """Fill a convolution from the RGB one of the same name, if there is one."""
    rgb_shape = (*parameter.shape[:1], 3, *parameter.shape[2:])
    for key, rgb in weights.items():
        if f".{key}".endswith(f".{name}") and rgb.ndim == 4 and rgb.shape == rgb_shape:
            with torch.no_grad():
                parameter.copy_(adapt_input_conv(parameter.shape[1], rgb))
            print_log(f"Adapted {name} from 3 bands to {parameter.shape[1]}", "current")
            return True
    return False
