"""Parameter-free layer normalisation."""

import torch.nn.functional as F
from torch import Tensor


def normalise_features(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])
