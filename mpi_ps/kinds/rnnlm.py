"""The recurrent language model."""

from typing import Literal

from mpi_ps.base.settings import Count
from mpi_ps.data.corpus.sentences import Vocabulary
from mpi_ps.kinds.families.language import LanguageConfig, LanguageKind, LanguageSettings
from mpi_ps.kinds.families.served_config import Width
from mpi_ps.models.language.network import LanguageNetwork
from mpi_ps.models.language.recurrent import Recurrent


class RnnlmSettings(LanguageSettings):
    kind: Literal["rnnlm"]
    """A recurrent model with gated units (Cho et al. 2014)."""
    hidden: Width = 256
    """The size of the state."""
    bptt: Count = 35
    """The gradient flows back through at most this many words; the state itself is carried on."""

    @property
    def context(self) -> None:
        return None


class RnnlmConfig(LanguageConfig):
    model: RnnlmSettings


class Rnnlm(LanguageKind[RnnlmConfig]):
    schema = RnnlmConfig

    def build(self, vocabulary: Vocabulary, features: int) -> LanguageNetwork:
        model = self.config.model
        output = model.output(vocabulary, model.hidden)
        return Recurrent(len(vocabulary.words), model.dim, model.dropout, features, model.hidden, model.bptt, output)
