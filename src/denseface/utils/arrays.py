"""Names for the array types used throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type RgbImage = NDArray[np.uint8]  # (height, width, 3) RGB
