"""A training loop that runs for a given time."""

import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Muon:
    """Momentum whose update is orthogonalised (Keller Jordan, 2024), batched over matrices of one shape.

    torch.optim.Muon takes no convolution kernels and launches its iteration once for each matrix.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        groups = defaultdict(list)
        for weight in weights:
            groups[weight.shape].append(weight)
        self.groups = [(group, torch.zeros_like(torch.stack(group)).flatten(2)) for group in groups.values()]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for group, momentum in self.groups:
            gradient = torch.stack([weight.grad for weight in group]).flatten(2)
            x = gradient.lerp(momentum.lerp_(gradient, 0.05), 0.95)
            tall = x.shape[1] > x.shape[2]
            x = x.mT if tall else x
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            for _ in range(5):  # Newton-Schulz
                gram = x @ x.mT
                x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
            x = x.mT * (x.shape[2] / x.shape[1]) ** 0.5 if tall else x
            update = rate * (x.reshape(-1, *group[0].shape) + 0.02 * torch.stack(group))  # with weight decay
            torch._foreach_sub_(group, list(update))


class Trainer:
    """Muon for the matrices whose names hold one of `hidden`, Adam for the other parameters."""

    def __init__(self, model: nn.Module, hidden: tuple[str, ...], muon_rate: float, adam_rate: float) -> None:
        self.model = model
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, weight in model.named_parameters():
            inner = weight.ndim > 1 and any(part in name for part in hidden)
            (matrices if inner else others).append(weight)
        self.peaks = torch.tensor([muon_rate, adam_rate], device=others[0].device)
        self.muon_rate, self.adam_rate = self.peaks[0].clone(), self.peaks[1].clone()
        self.muon = Muon(matrices)
        self.adam = torch.optim.Adam(
            others, lr=self.adam_rate, betas=(0.9, 0.98), fused=True, capturable=self.peaks.is_cuda
        )

    def scale_rates(self, factor: float) -> None:
        self.muon_rate.copy_(self.peaks[0] * factor)
        self.adam_rate.copy_(self.peaks[1] * factor)

    def step(self, loss: Callable[[], Tensor]) -> Tensor:
        self.model.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.muon.step(self.muon_rate)
        self.adam.step()
        return value.detach()

    def capture(self, loss: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """One step as a CUDA graph: these networks are too small to hide the cost of launching kernels."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.step(loss)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        self.model.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            value = self.step(loss)

        def replay() -> Tensor:
            graph.replay()
            return value

        return replay

    def run(
        self,
        loss: Callable[[], Tensor],
        seconds: float,
        first: float = 1,
        last: float = 0,
        graph: bool = False,
    ) -> None:
        """After a warm-up, the rates go in a line from `first` to `last` times their peaks."""
        self.scale_rates(0)
        step = self.capture(loss) if graph else lambda: self.step(loss)
        start, steps, reports, recent = time.monotonic(), 0, 1, []
        while (done := (time.monotonic() - start) / seconds) < 1:
            steps += 1
            self.scale_rates(min(1, steps / 50) * (first + (last - first) * done))
            recent.append(step().item())
            if done > reports / 10 - 0.01:
                print(
                    f"{done * seconds:4.0f} s, step {steps}: loss {sum(recent) / len(recent):.5f}", flush=True
                )
                reports, recent = reports + 1, []
