"""A network over a vector for each field of a table: DeepFM (Guo et al. 2017) with cross layers (Wang et al. 2021)."""

from dataclasses import dataclass, replace

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.data.bags import Bags
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.data.targets import TargetScaling
from mpi_ps.kernels import native
from mpi_ps.models import losses
from mpi_ps.models.calibration import RawOutputs
from mpi_ps.models.contract import BuiltInModel, Initialiser, Param, Step, Weights
from mpi_ps.models.scores import Sums
from mpi_ps.models.units import FIELD_ROWS

BIAS = "output_bias"
ROW_SPREAD = 0.01
CROSS_GAIN = 0.1  # A cross layer starts near the identity.
PAIRS_LR_SCALE = 0.1
HIDDEN_GAIN = 0.6
ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class FieldDesign:
    dim: int
    has_pairs: bool
    crosses: int
    hidden: list[int]
    dropout: float = 0.0
    dense_lr_scale: float = 1.0


class FieldNetwork(BuiltInModel):
    works_on_bags = True

    def __init__(self, info: DataInfo, design: FieldDesign) -> None:
        self.info = info
        self.design = design
        self.outputs = 1 if info.classes and info.outputs == 2 else info.outputs
        self.calibration: TargetScaling | None = None  # Applied to the outputs, except in training.
        self.gives_raw_outputs = False  # Whether `evaluate` is asked for what a calibration is fitted to.

        self.layer_names: list[tuple[str, str | None]] = []  # Weights and bias, in the kernel's order.
        first_bias = losses.bias_for(info.shares, self.outputs) if info.shares else None
        self.params = {BIAS: Param((self.outputs,), first_bias)}
        joined = info.fields * design.dim
        widths = [joined, *design.hidden]
        for number, width in enumerate(design.hidden):
            self._add_layer(f"hidden{number}", Param((widths[number], width), scale=HIDDEN_GAIN), has_bias=True)
        if design.hidden:
            self._add_layer("output", Param((widths[-1], self.outputs), scale=HIDDEN_GAIN))
        for number in range(design.crosses):
            self._add_layer(f"cross{number}", Param((joined, joined), scale=CROSS_GAIN), has_bias=True)
        if design.crosses:
            self._add_layer("cross_output", Param((joined, self.outputs)))
        if design.has_pairs:  # With one output it starts as a factorisation machine's plain sum.
            start: Initialiser = "constant" if self.outputs == 1 else "uniform"
            self._add_layer("pairs", Param((design.dim, self.outputs), start, lr_scale=PAIRS_LR_SCALE))
        for name, param in self.params.items():
            lr_scale = param.lr_scale * design.dense_lr_scale
            self.params[name] = replace(param, optimizer="adam", epsilon=ADAM_EPSILON, lr_scale=lr_scale)
        shape = (info.features, design.dim + self.outputs)
        self.params[FIELD_ROWS] = Param(shape, "uniform", ROW_SPREAD, sparse=True, decay_scale=1)

    def _add_layer(self, name: str, weight: Param, has_bias: bool = False) -> None:
        self.params[f"{name}_weight"] = weight
        if has_bias:
            self.params[f"{name}_bias"] = Param(weight.shape[1:])
        self.layer_names.append((f"{name}_weight", f"{name}_bias" if has_bias else None))

    def _layers(self, arrays: Weights) -> list[tuple[Array, Array | None]]:
        """Only the transpose of a tied parameter needs a copy."""
        return [
            (np.ascontiguousarray(arrays[weight]), arrays[bias] if bias else None) for weight, bias in self.layer_names
        ]

    def _pass(self, weights: Weights, bags: Bags) -> native.FieldPass:
        design = self.design
        return native.FieldPass(
            bags,
            weights[FIELD_ROWS],
            weights[BIAS],
            self._layers(weights),
            self.info.fields,
            len(design.hidden),
            design.crosses,
            design.has_pairs,
        )

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {FIELD_ROWS: batch.x.rows}

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        targets = np.zeros((batch.size + native.ROW_MULTIPLE, np.size(batch.y) // batch.size), np.float32)
        targets[: batch.size] = np.reshape(batch.y, (batch.size, -1))
        loss = self._pass(weights, batch.x).find_gradient(
            grads[FIELD_ROWS],
            grads[BIAS],
            self._layers(grads),
            losses.loss_name(self.info, self.outputs),
            targets,
            batch.weight,
            self.design.dropout,
            rng.key(step.seed, "dropout", step.number),
            step.first_example,
        )
        return losses.reported(loss, self.info)

    def _outputs(self, weights: Weights, batch: Batch) -> Array:
        outputs = self._pass(weights, batch.x).find_outputs()
        return self.calibration.restored(outputs) if self.calibration else outputs

    def evaluate(self, weights: Weights, batch: Batch) -> Sums:
        if self.gives_raw_outputs:
            return {"outputs": RawOutputs(self._pass(weights, batch.x).find_outputs(), batch)}
        return losses.scores(self._outputs(weights, batch), batch, self.info)

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return losses.predictions(self._outputs(weights, batch), self.info)
