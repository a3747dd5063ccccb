"""Tensors that report a CUDA device and compute on the CPU, to find device faults without a GPU.

CUDA's own autocast rules apply to them. They have no backward pass. `pretend` changes torch for
good, so it is for a process of its own.
"""

import threading
from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
# As on a real GPU, these take indices or values from the CPU.
TAKE_BOTH = {aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
USED = {"operations": 0, "half": 0}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=GPU, **layout
        )
        tensor.stored = values
        return tensor

    def __tensor_flatten__(self):
        return ["stored"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnGpu(parts["stored"])

    def __repr__(self):
        return f"OnGpu({self.stored})"

    def tolist(self):
        return self.stored.tolist()

    def numpy(self):
        raise TypeError("a tensor on the GPU was given to NumPy")

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


class _Everywhere(TorchDispatchMode):
    """Also catches what makes a tensor on the GPU from none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


def compute(operation, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    wrappers = {id(x.stored): x for x in tensors if isinstance(x, OnGpu)}
    asked = kwargs.get("device")
    if not wrappers and getattr(asked, "type", None) != "cuda":
        return operation(*args, **kwargs)
    strays = [x for x in tensors if x.ndim and not isinstance(x, OnGpu)]
    if wrappers and strays and operation.overloadpacket not in TAKE_BOTH:
        raise RuntimeError(f"{operation} was given tensors on two devices")
    USED["operations"] += 1
    USED["half"] += any(x.dtype == torch.float16 for x in tensors)

    args, kwargs = tree_map_only(OnGpu, lambda x: x.stored, (args, kwargs))
    kwargs = {**kwargs, **({"device": CPU} if asked else {})}
    if operation.overloadpacket in (aten._softmax, aten._log_softmax) and args[2]:
        args = args[0].float(), args[1], False  # only CUDA's widens as it goes
    with torch._C._DisableAutocast():
        result = operation(*args, **kwargs)
    if operation._schema.is_mutable:
        return tree_map_only(torch.Tensor, lambda x: wrappers.get(id(x), x), result)
    if asked == CPU:
        return result
    is_view = operation.is_view
    with torch.inference_mode(
        tensors[0].is_inference() if is_view else torch.is_inference_mode_enabled()
    ):
        return tree_map_only(torch.Tensor, OnGpu, result)


def pretend():
    """Returns the block within which there is one GPU."""
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.backends.cudnn.enabled = False
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    answers = {"_lazy_init": None, "set_device": None, "current_device": 0, "device_count": 1}
    answers |= {"get_device_capability": (8, 0), "Stream": None, "synchronize": None}
    answers["stream"] = nullcontext()
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    run_thread = threading.Thread.run

    def run_with_gpu(thread):
        torch._C._set_only_lift_cpu_tensors(True)
        with _Everywhere():
            run_thread(thread)

    threading.Thread.run = run_with_gpu
    return _Everywhere()
