"""The optimisers' settings, as the update kernel takes them."""

from collections.abc import Iterable

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import NonNegative, Positive, Share
from mpi_ps.engines.contract import RateSettings
from mpi_ps.kernels import native
from mpi_ps.models.contract import OptimizerName, Param

_STATE = {"momentum": ["momentum"], "nesterov": ["momentum"], "adagrad": ["squares"], "rmsprop": ["squares"]}
_STATE |= {"sgd": [], "adadelta": ["squares", "changes"], "adam": ["mean", "squares"], "adamw": ["mean", "squares"]}
_STATE |= {"ftrl": ["z", "n"]}


class OptimizerSettings(RateSettings):
    kind: OptimizerName = "adam"
    """Each follows PyTorch's formula; `ftrl` is FTRL-proximal on the batch's summed gradient.
    A sparse table's rows move only in the steps that touch them."""
    lr: Positive = 0.001
    """The learning rate before the schedule."""
    momentum: Share = 0.9
    """For `momentum` and `nesterov`; Adam's first beta."""
    beta2: Share | None = None
    """The memory of squared gradients. Unset: 0.999 for Adam, 0.99 for RMSProp (alpha), 0.9 for AdaDelta (rho)."""
    epsilon: Positive | None = None
    """Unset: 1e-10 for AdaGrad, 1e-6 for AdaDelta, else 1e-8."""
    summed_epsilon: Positive | None = None
    """Where `epsilon` is unset, it is this over `train.batch`. So it means the same for a batch of any size."""
    weight_decay: NonNegative = 0.0
    """Added to the gradient or, for `adamw`, applied apart; `ftrl`'s L2. Biases and most sparse tables have none."""
    l1: NonNegative = 0.0
    """For `ftrl`: a weight stays at exactly zero until its gradients add up to more than this."""
    beta: Positive = 1.0
    """For `ftrl`: a weight's rate is `lr` / (this + the root of its summed squared gradients)."""
    clip_value: Positive | None = None
    """Limits each element of the mean gradient to this size."""
    clip_norm: Positive | None = None
    """Limits the length of the whole mean gradient. It costs one more exchange a step."""

    def for_batch(self, size: int) -> "OptimizerSettings":
        if self.epsilon or not self.summed_epsilon:
            return self
        return self.model_copy(update={"epsilon": self.summed_epsilon / size, "summed_epsilon": None})

    def for_param(self, param: Param) -> "OptimizerSettings":
        if not (param.optimizer or param.epsilon):
            return self
        return self.model_copy(update={"kind": param.optimizer or self.kind, "epsilon": param.epsilon or self.epsilon})

    @property
    def state_names(self) -> list[str]:
        return _STATE[self.kind]

    @property
    def constants(self) -> tuple[float, float, float, float, float]:
        """The clip, the decay, both betas and epsilon, with this kind's defaults."""
        beta2 = {"rmsprop": 0.99, "adadelta": 0.9}.get(self.kind, 0.999) if self.beta2 is None else self.beta2
        epsilon = self.epsilon or {"adagrad": 1e-10, "adadelta": 1e-6}.get(self.kind, 1e-8)
        betas = (self.l1, self.beta) if self.kind == "ftrl" else (self.momentum, beta2)
        return self.clip_value or 3e38, self.weight_decay, *betas, epsilon

    def update(
        self, memory: Array, gradients: list[Array], runs: Array, scales: Array, scale: float, rate: float, version: int
    ) -> int:
        clip, decay, beta1, beta2, epsilon = self.constants
        memory = memory[: 1 + len(self.state_names)]
        return native.update(
            self.kind, memory, gradients, runs, scales, scale, clip, rate, decay, beta1, beta2, epsilon, version
        )


def layers_for(optimizer: OptimizerSettings, params: Iterable[Param]) -> int:
    """The weights, and the most states that one parameter has."""
    return 1 + max(len(optimizer.for_param(param).state_names) for param in params)
