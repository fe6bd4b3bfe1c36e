"""The types that public functions accept."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from numpy.typing import ArrayLike, NDArray

from fastrec.data.ids import Id

if TYPE_CHECKING:
    import dask.dataframe
    import distributed
    import pandas as pd
    import pyarrow as pa
    from scipy.sparse import sparray, spmatrix

    from fastrec.data.features import Features
    from fastrec.data.ratings import RatingSet


class ArrowStream(Protocol):
    """A table of any library that offers the Arrow C stream interface, such as Polars."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


type Frame = pd.DataFrame | pa.Table | ArrowStream
type PathLike = str | os.PathLike[str]
type IdsLike = Id | Iterable[Id]
type Arrays = tuple[Collection[Id | float], ...]  # users, items, and any ratings and times
type RatingsLike = RatingSet | Frame | sparray | spmatrix | Arrays | NDArray[Any]
type PairsLike = ArrowStream | NDArray[Any] | Sequence[Sequence[Id]]  # scikit-learn's X
type ClusterSource = RatingsLike | dask.dataframe.DataFrame | PathLike
type FeaturesLike = Features | Frame | sparray | spmatrix | ArrayLike | PathLike
type FeaturesOption = FeaturesLike | Literal[False] | None
type Client = distributed.Client
