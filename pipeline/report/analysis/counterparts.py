"""Maps each figure of the two papers to the corresponding figure of the report."""

from typing import NamedTuple

from pixelshot.pipeline.report.data.archive import FigureInfo
from pixelshot.pipeline.report.data.published import ESPINOSA, REED


class Counterpart(NamedTuple):
    paper: str
    number: int
    subject: str
    experiments: list[str]
    kind: str
    models: set[str]  # The models that the report's figure must show.
    size: int | None = None  # The preferred image size; the nearest available size is used.

    def find_figure(self, figures_by_experiment: dict[str, list[FigureInfo]]) -> FigureInfo | None:
        matching_figures = [
            figure
            for experiment in self.experiments
            for figure in figures_by_experiment.get(experiment, [])
            if figure.kind == self.kind and self.models <= set(figure.models)
        ]
        return min(
            matching_figures, key=lambda figure: abs((figure.size or 0) - (self.size or 0)), default=None
        )


ATTENTION_MODELS, MULTISCALE_MODELS = {"conditional", "attention"}, {"multiscale", "attention-multiscale"}
META_MODELS = ATTENTION_MODELS | {"meta"}

COUNTERPARTS = [
    Counterpart(
        REED, 1, "Attention over the supports while sampling", ["omniglot"], "attention", {"attention"}
    ),
    Counterpart(REED, 2, "The attention mechanism", ["omniglot"], "attention-mechanism", {"attention"}),
    Counterpart(REED, 3, "Flipping, with and without attention", ["flip"], "samples", ATTENTION_MODELS, 48),
    Counterpart(REED, 4, "Omniglot samples", ["omniglot"], "samples", META_MODELS),
    Counterpart(REED, 5, "Samples of products", ["products", "grocery"], "samples", MULTISCALE_MODELS, 32),
    Counterpart(REED, 6, "Flipping, with Meta as well", ["flip"], "samples", META_MODELS, 24),
    Counterpart(REED, 7, "Samples beside ConvDRAW's", ["omniglot"], "samples", {"attention", "convdraw"}),
    Counterpart(ESPINOSA, 1, "One dense layer", ["mnist"], "dense-layer", {"dense"}),
    Counterpart(ESPINOSA, 2, "The dense blocks", ["mnist"], "dense-blocks", {"dense"}),
    Counterpart(ESPINOSA, 3, "Samples as training goes on", ["mnist"], "training", {"gated", "dense"}),
]
