from .api import fit as fit
from .api import load as load
from .api import train as train
from .data.batches import Batch as Batch
from .data.batches import DataInfo as DataInfo
from .engines.ps.consistency import Consistency as Consistency
from .engines.ps.tables.client import Client as Client
from .engines.ps.tables.client import Table as Table
from .errors import ConfigError as ConfigError
from .errors import DataError as DataError
from .errors import Error as Error
from .errors import StorageError as StorageError
from .errors import TrainingError as TrainingError
from .models.adapters.torch import TorchModel as TorchModel
from .models.contract import Model as Model
from .models.contract import Param as Param
from .models.contract import Step as Step
from .models.scores import Auc as Auc
from .models.scores import Score as Score
from .results.embeddings.knowledge import KnowledgeGraph as KnowledgeGraph
from .results.embeddings.model import Embeddings as Embeddings
from .results.embeddings.recommender import Recommender as Recommender
from .results.language.model import LanguageModel as LanguageModel
from .results.predictor import Predictor as Predictor
from .workflows.serve import serve as serve
from .workflows.train import Result as Result

__version__: str
