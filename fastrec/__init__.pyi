from .data.convert import as_ratings as as_ratings
from .data.ratings import Ratings as Ratings
from .data.readers import load_dataset as load_dataset
from .data.readers import read_ratings as read_ratings
from .data.synthetic import synthetic_ratings as synthetic_ratings
from .errors import DataError as DataError
from .errors import DivergenceError as DivergenceError
from .errors import FastrecError as FastrecError
from .errors import FastrecWarning as FastrecWarning
from .errors import ModelFileError as ModelFileError
from .errors import NotFittedError as NotFittedError
from .errors import SettingError as SettingError
from .errors import UnknownIdError as UnknownIdError
from .evaluation import evaluate as evaluate
from .models.autorec import IAutoRec as IAutoRec
from .models.autorec import UAutoRec as UAutoRec
from .models.base import Model as Model
from .models.registry import create as create
from .models.registry import load as load
from .training import Epoch as Epoch

__version__: str
