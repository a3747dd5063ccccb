"""A model as a function from raw windows to probabilities, on all the cores or a GPU."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch

from mmseg_mining.errors import InputError
from mmseg_mining.inference.backends import Backend, OnnxBackend, TorchBackend, is_onnx
from mmseg_mining.inference.tiling import fill_gaps
from mmseg_mining.io.result_folder import file_hash
from mmseg_mining.models.loading import Model, file_of_model, load_model

# Each holds a window's activations, so further cores go to wider operators.
MOST_WORKERS = 8
GPU_BATCH = 4
# Half precision may change the class of this share of the pixels, and a probability by this much.
MOST_CHANGED, MOST_MOVED = 0.005, 0.1


class Network:
    """`Probabilities` for NumPy arrays, from a model file or its ONNX export.

    Args:
        model: The file, or a loaded model, which is left as it is.
        device: By default this process's GPU if there is one, and else the CPU.
        tta: Average over the eight flips and quarter turns.

    Attributes:
        path: The file, if it came from one.
        size_divisor: The network pads a window's sides to a multiple of this.
    """

    def __init__(self, model: Model, device: str | None = None, tta: bool = False) -> None:
        self.path, self._tta = file_of_model(model), tta
        self._pool: ThreadPoolExecutor | None = None
        self._workers = 1
        self.backend: Backend
        if self.path and is_onnx(self.path):
            self.backend = exported = OnnxBackend(self.path, device)
            self.card, self.size_divisor = exported.card, exported.card.window
            return
        network, self.card = load_model(model)
        self._in_memory = None if self.path else network
        self.backend = TorchBackend(network, device, bool(self.path), self.card.temperature)
        self.size_divisor = network.data_preprocessor.size_divisor

    def __str__(self) -> str:
        return str(self.path or "The model")

    def describe(self) -> dict[str, Any]:
        """What a result records of the model. One in memory is known by its weights."""
        if self.path:
            return {"file": self.path.name, "sha256": file_hash(self.path), **self.card.training}
        digest = hashlib.sha256()
        for weight in self._in_memory.state_dict().values():  # type: ignore[union-attr]
            digest.update(weight.cpu().numpy().tobytes())
        return {"file": "A model in memory", "sha256": digest.hexdigest(), **self.card.training}

    def __call__(self, windows: np.ndarray, in_half: bool = False) -> np.ndarray:
        probabilities = (
            self._averaged(windows, in_half) if self._tta else self.backend(windows, in_half)
        )
        if np.isfinite(probabilities.sum()):
            return probabilities
        if in_half:  # float16 overflows where float32 does not
            return self(windows)
        # NaN would pass for nodata.
        raise InputError(
            self, "gives results that are not finite.", "Check the scene's units, or retrain."
        )

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Start the threads that `predict_all` needs.

        On the CPU each takes whole windows, so none waits for another at the end of an operator,
        and a busy core costs only its share. A GPU gets two, which take turns to copy.
        """
        cores = torch.get_num_threads()  # which heeds torchrun's share
        is_narrow = self.backend.side is not None  # ONNX Runtime keeps to the calling thread
        self._workers = (
            min(cores, cores if is_narrow else MOST_WORKERS) if self.backend.is_on_cpu else 2
        )
        each = max(cores // self._workers, 1)
        self._pool = ThreadPoolExecutor(self._workers, initializer=_use_threads, initargs=(each,))
        self._pool.submit(self.backend.warm_up)  # while the first scene is being checked
        try:
            yield
        finally:
            self._pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def predict_all(
        self,
        windows: Iterable[np.ndarray | None],
        batch_size: int | None = None,
        in_half: bool = False,
    ) -> Iterator[np.ndarray | None]:
        """Each window's probabilities, with NaN where it has no data. None stays None."""
        assert self._pool, "call this inside `at_work`"
        upcoming, size = iter(windows), batch_size or (1 if self.backend.is_on_cpu else GPU_BATCH)
        running: deque[Future] = deque()
        while batch := list(islice(upcoming, size)):
            running.append(self._pool.submit(self._predict_batch, batch, in_half))
            # Enough to keep the workers busy while the caller reads a row, or writes one.
            if len(running) > self._workers + 2:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()

    def agrees_in_half(self, windows: Sequence[np.ndarray]) -> bool:
        exact, rounded = (self.predict_all(windows, in_half=x) for x in (False, True))
        for ours, theirs in zip(exact, rounded, strict=True):
            seen = ~np.isnan(ours[0])  # type: ignore[index]
            ours, theirs = ours[:, seen], theirs[:, seen]  # type: ignore[index]
            changed = (ours.argmax(0) != theirs.argmax(0)).mean()
            if changed > MOST_CHANGED or np.abs(ours - theirs).max() > MOST_MOVED:
                return False
        return True

    def _predict_batch(self, batch: list[np.ndarray | None], in_half: bool) -> list:
        results, places = list(batch), [i for i, window in enumerate(batch) if window is not None]
        if windows := [window for window in batch if window is not None]:
            found = self(np.stack([fill_gaps(window) for window in windows]), in_half)
            for place, window, result in zip(places, windows, found, strict=True):
                np.copyto(result, np.nan, where=np.isnan(window[0]))
                results[place] = result
        return results

    def _averaged(self, windows: np.ndarray, in_half: bool) -> np.ndarray:
        def view(flip: int, turns: int) -> np.ndarray:
            seen = np.rot90(windows[..., ::flip], turns, (2, 3)).copy()
            return np.rot90(self.backend(seen, in_half), -turns, (2, 3))[..., ::flip]

        return np.mean([view(flip, turns) for flip in (1, -1) for turns in range(4)], axis=0)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call would put the process's count back
    torch.set_num_threads(count)
