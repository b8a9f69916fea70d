"""An example custom model, which uses torch's layers and none of PixelShot's."""

import torch
import torch.nn.functional as F
from torch import nn

from pixelshot.models import AutoregressiveModel


class Rows(AutoregressiveModel):
    """Predicts each row from the row above and the support set's mean. A nonzero `leak` breaks causality."""

    def __init__(self, shape, levels, shots, classes, planes=4, leak=0):
        super().__init__(shape, levels, range(shots, shots + 1), classes)
        self.leak = leak
        self.net = nn.Sequential(
            nn.Conv2d(2 * shape[0], planes, (1, 3), padding=(0, 1)),
            nn.Tanh(),
            nn.Conv2d(planes, shape[0] * levels, 1),
        )

    def conditionals(self, episodes):
        x = episodes.images.float()
        above = F.pad(x, (0, 0, 1, 0))[:, :, :-1] + self.leak * x
        mean = episodes.support.float().mean(1).expand_as(x)
        logits = self.net(torch.cat([above, mean], dim=1) / (self.levels - 1))
        return logits.unflatten(1, (-1, self.levels)).movedim(2, -1).log_softmax(-1)

    def pixel_order(self):
        return torch.arange(self.shape[1])[:, None].expand(self.shape)
