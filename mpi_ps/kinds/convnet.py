"""The convolutional net."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field

from mpi_ps.base.settings import Count
from mpi_ps.data.batches import DataInfo
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served import Widths
from mpi_ps.kinds.families.table import HiddenSettings, TableConfig, TableKind
from mpi_ps.models import layers
from mpi_ps.models.contract import Model
from mpi_ps.models.networks import Network


class ConvnetSettings(HiddenSettings):
    kind: Literal["convnet"]
    """A convolutional net, for images stored as (height, width), (height, width, channels) or a flat square."""
    channels: Annotated[Widths, Field(min_length=1)] = [16, 32]
    """The channels of each stage of convolution, 2 x 2 max pooling and activation."""
    kernel: Annotated[Count, Field(le=31)] = 3
    """The odd side of a convolution's square."""


class ConvnetConfig(TableConfig):
    model: ConvnetSettings


class Convnet(TableKind[ConvnetConfig]):
    schema = ConvnetConfig
    takes_images = True

    def fixed(self) -> dict[str, Any]:
        return {"model.activation": self.config.model.activation}

    def build(self, info: DataInfo) -> Model:
        model, side = self.config.model, math.isqrt(info.features)
        shape = (side, side, 1) if len(info.shape) == 1 else (*info.shape, 1)[:3]
        height, width = (size >> len(model.channels) for size in shape[:2])
        if math.prod(shape) != info.features or not height * width or model.kernel % 2 == 0:
            raise ConfigError(
                f"inputs of shape {info.shape} are not images that {len(model.channels)} stages can halve, or "
                "model.kernel is even; give (height, width, channels) images, fewer model.channels, or an odd kernel"
            )
        stack: list[layers.Layer] = []
        for i, (before, after) in enumerate(zip([shape[2], *model.channels], model.channels, strict=False)):
            convolution = layers.Convolution(f"conv{i}", before, after, model.kernel)
            stack += [convolution, layers.MaxPool(), layers.Activation(model.activation)]
        return Network(stack + model.head(height * width * model.channels[-1], info), info, shape)
