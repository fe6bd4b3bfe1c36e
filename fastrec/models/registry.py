"""Every model by name, new or from a file."""

import dataclasses
from pathlib import Path

from fastrec.data.inputs import PathLike
from fastrec.errors import DataError, ModelFileError, SettingError
from fastrec.models.base import Model
from fastrec.settings import plain
from fastrec.storage import model_file
from fastrec.storage.fitted import Fitted, misfits
from fastrec.storage.tensors import damaged

MODELS: dict[str, type[Model]] = {}
# What a model did before it had the setting, for files that lack it.
_BEFORE = {
    "objective": "rating",
    "unseen_weight": 1 / 3,
    "popularity_weight": 0.0,
    "system": "items",
    "recency": 0.0,
    "split": "random",
    "half_life": 0.0,
}


def register[Registered: type[Model]](model: Registered) -> Registered:
    """Make a model of your own known by its `name` to `create`, `load`, blends and `compare`.

    Parameters
    ----------
    model : subclass of Model
        Its `name` must be new, in lower case and without underscores.

    Returns
    -------
    The same class, so that this can be a decorator.
    """
    name = getattr(model, "name", None)
    if not (isinstance(name, str) and name == _spelled(name) and issubclass(model, Model)):
        raise SettingError(f"{model!r} must be a Model with a name such as 'my-model'")
    if repr(MODELS.get(name, model)) != repr(model):  # a notebook may define a class again
        raise SettingError(f"{MODELS[name]!r} has the name {name!r}; give {model!r} its own")
    MODELS[name] = model
    return model


def _spelled(name: str) -> str:
    return str(name).lower().replace("_", "-")


def create(name: str, **settings: object) -> Model:
    """An unfitted model, by name.

    Parameters
    ----------
    name : str
        One that `fastrec models` lists, or that `register` was given.
    **settings
        Those of the model's class. They are checked at once.

    Returns
    -------
    Model

    Examples
    --------
    >>> fastrec.create("biased-svd", factors=8)
    BiasedSVD(factors=8)
    """
    if (model := MODELS.get(_spelled(name))) is None:
        raise SettingError(f"there is no model {name!r} among {', '.join(MODELS)}")
    created = model().set_params(**settings)
    created.check_settings()
    return created


def load(path: PathLike, device: str = "cpu") -> Model:
    """The model that `Model.save` wrote. No code from the file is run.

    A large file is mapped, so that processes share one copy. While any has it loaded, replace it
    only by `save` or by renaming another file, and never by writing into it.

    Parameters
    ----------
    path : str or path
    device : {"cpu", "cuda"}
        Where it is to score, whichever it was fitted on.

    Returns
    -------
    Model
    """
    file = Path(path).expanduser()
    try:
        return _restored(file, model_file.read(file)).set_params(device=device)
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(file, error) from None


def _restored(file: Path, fitted: Fitted) -> Model:
    if fitted.model not in MODELS:
        raise ModelFileError(
            f"{file} holds the model {fitted.model!r}; if it is your own, pass its class to "
            "fastrec.register before loading, and otherwise upgrade fastrec"
        )
    model, data = MODELS[fitted.model]().set_params(**plain(fitted.given)), fitted.data
    model.check_settings()
    plan = model._algorithm(data)().set_params(**plain(fitted.settings))
    plan.check_settings()
    needed = type(plan)(**model.get_params())._defaults(data) if data.has_history else {}
    lacking = needed.keys() - {*fitted.given, *fitted.settings}
    plan.set_params(**{name: value for name, value in _BEFORE.items() if name in lacking})
    if any(getattr(plan, name) is None for name in needed):
        raise DataError("a setting has no value")
    members = {name: _restored(file, member) for name, member in fitted.members.items()}
    learned = {**fitted.learned, **members}
    if misfits(learned, plan._shapes(plan.view_of(data))):  # kernels would not check
        raise DataError("its arrays do not fit its settings")
    model._adopt(dataclasses.replace(fitted, settings=plan.get_params(), learned=learned))
    if fitted.laid_out:
        model.predictor_for(data)  # which checks those arrays
    return model
