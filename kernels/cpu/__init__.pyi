from . import biases as biases
from . import blas as blas
from . import device as device
from . import grouping as grouping
from . import numbering as numbering
from . import products as products
from . import sparse as sparse
