"""A traced update as a CUDA graph, which launches all its kernels in one call."""

import torch
from torch import Tensor

from xrl.train.learning.tracing import NotCompilable, Trace


class CudaProgram:
    """Owns the graph, and the tensors that each batch is copied into."""

    def load(self, trace: Trace, batch: list[Tensor]) -> None:
        # A number that a tensor on the CPU holds would be frozen into the kernels' arguments.
        if not all(tensor.is_cuda for tensor in (*batch, *trace.captured)):
            raise NotCompilable("it uses a tensor on the CPU. Make each with device=self.device")
        self._inputs, self._graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        self._captured = trace.captured  # the graph has only their addresses
        try:
            with (
                torch.no_grad(),
                torch.cuda.device(batch[0].device),
                torch.cuda.graph(
                    self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ),
            ):
                self._outputs: list[Tensor] = trace.graph(*self._inputs, *trace.captured)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise NotCompilable(
                f"CUDA cannot capture it ({cause:.200}). Keep all its tensors on the GPU"
            ) from None

    def __call__(self, batch: list[Tensor]) -> list[Tensor]:
        torch._foreach_copy_(self._inputs, batch)
        self._graph.replay()
        return [output.clone() for output in self._outputs]

    def close(self) -> None:
        vars(self).clear()
