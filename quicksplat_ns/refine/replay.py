"""The losses are hundreds of small operations, which take longer to launch than to run."""

from collections.abc import Callable

import torch
from torch import Tensor


class Replayed:
    """A function of tensors which, on a GPU, is recorded once as a CUDA graph and then replayed.

    Its arguments must keep their shapes, and it must never wait for the device. Each call
    overwrites the results of the one before.
    """

    def __init__(self, function: Callable[..., tuple]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> tuple:
        if not arguments[0].is_cuda:
            return self._function(*arguments)
        if self._graph is None:
            self._arguments = [argument.clone() for argument in arguments]
            self._function(*self._arguments)  # whatever it sets up on first use cannot be recorded
            self._graph = torch.cuda.CUDAGraph()
            # The viewer's threads may use the device meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._results = self._function(*self._arguments)
        for place, argument in zip(self._arguments, arguments, strict=True):
            place.copy_(argument)
        self._graph.replay()
        return self._results
