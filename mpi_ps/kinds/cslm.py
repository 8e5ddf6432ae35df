"""The feed-forward n-gram language model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mpi_ps.base.settings import Count
from mpi_ps.data.corpus.sentences import Vocabulary
from mpi_ps.kinds.families.language import LanguageConfig, LanguageKind, LanguageSettings
from mpi_ps.kinds.families.served_config import Widths
from mpi_ps.models import layers
from mpi_ps.models.language.feed_forward import FeedForward
from mpi_ps.models.language.network import LanguageNetwork


class CslmSettings(LanguageSettings):
    kind: Literal["cslm"]
    """A feed-forward n-gram model (Bengio et al. 2003; Schwenk 2007)."""
    order: Annotated[Count, Field(ge=2, le=64)] = 5
    """The n of the n-gram."""
    hidden: Annotated[Widths, Field(min_length=1)] = [384]
    """The sizes of the hidden layers."""
    activation: layers.ActivationName = "tanh"
    """After each hidden layer."""

    @property
    def context(self) -> int:
        return self.order - 1


class CslmConfig(LanguageConfig):
    model: CslmSettings


class Cslm(LanguageKind[CslmConfig]):
    schema = CslmConfig

    def fixed(self) -> dict[str, Any]:
        return super().fixed() | {"model.activation": self.config.model.activation}

    def build(self, vocabulary: Vocabulary, features: int) -> LanguageNetwork:
        model = self.config.model
        inputs = model.context * model.dim + features
        hidden = layers.hidden_layers("hidden", inputs, model.hidden, model.activation, model.dropout)
        output = model.output(vocabulary, model.hidden[-1])
        return FeedForward(len(vocabulary.words), model.dim, model.dropout, layers.Sequence(hidden), output)
