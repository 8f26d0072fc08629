from typing import Any

import numpy as np

from tfcy._values.ownership import TensorHandle

def take_array(handle: TensorHandle) -> np.ndarray[Any, Any]: ...
