from . import biases as biases
from . import device as device
from . import grouping as grouping
