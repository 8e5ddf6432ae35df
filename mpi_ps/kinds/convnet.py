"""The convolutional net."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import Field

from mpi_ps.base.settings import Count
from mpi_ps.data.batches import DataInfo
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served_config import Widths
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


def _image_shape(info: DataInfo) -> tuple[int, ...]:
    """Height, width and channels. A flat input is taken for a square."""
    if len(info.shape) == 1:
        side = math.isqrt(info.features)
        return side, side, 1
    return (*info.shape, 1)[:3]


class Convnet(TableKind[ConvnetConfig]):
    schema = ConvnetConfig
    batch_rule = batch_size.IMAGES
    takes_images = True

    def fixed(self) -> dict[str, Any]:
        return {"model.activation": self.config.model.activation}

    def build(self, info: DataInfo) -> Model:
        model = self.config.model
        shape = _image_shape(info)
        stages = len(model.channels)
        height = shape[0] >> stages
        width = shape[1] >> stages
        if math.prod(shape) != info.features or not height or not width or model.kernel % 2 == 0:
            raise ConfigError(
                f"inputs of shape {info.shape} are not images that {stages} stages can halve, or "
                "model.kernel is even; give (height, width, channels) images, fewer model.channels, or an odd kernel"
            )
        stack: list[layers.Layer] = []
        for i, (inputs, outputs) in enumerate(pairwise([shape[2], *model.channels])):
            convolution = layers.Convolution(f"conv{i}", inputs, outputs, model.kernel)
            stack += [convolution, layers.MaxPool(), layers.Activation(model.activation)]
        head = model.head(height * width * model.channels[-1], info)
        return Network(stack + head, info, shape)
