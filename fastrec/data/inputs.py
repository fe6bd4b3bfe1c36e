"""The types that public functions accept."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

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


Frame: TypeAlias = "pd.DataFrame | pa.Table | ArrowStream"
PathLike: TypeAlias = str | os.PathLike[str]
IdsLike: TypeAlias = Id | Iterable[Id]
Arrays: TypeAlias = tuple[Collection[Id | float], ...]  # users, items, and any ratings and times
RatingsLike: TypeAlias = "RatingSet | Frame | sparray | spmatrix | Arrays | NDArray[Any]"
PairsLike: TypeAlias = "ArrowStream | NDArray[Any] | Sequence[Sequence[Id]]"  # scikit-learn's X
ClusterSource: TypeAlias = "RatingsLike | dask.dataframe.DataFrame | PathLike"
FeaturesLike: TypeAlias = "Features | Frame | sparray | spmatrix | ArrayLike | PathLike"
FeaturesOption: TypeAlias = "FeaturesLike | Literal[False] | None"
Client: TypeAlias = "distributed.Client"
