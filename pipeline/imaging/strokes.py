"""Normalization of scanned strokes to the size, position and width of a model's training data."""

from typing import NamedTuple

import numpy as np
from PIL import Image

SKELETON_GRID_SIZE = 256  # The longer side of the grid on which strokes are thinned to lines.
SPECK_FRACTION = 0.03  # Size relative to the largest component. Specks are kept only near the drawing.
NEIGHBOURHOOD_FRACTION, MIN_DOT_FRACTION = 0.3, 0.012  # Lengths relative to the drawing's longer side.
MAX_DARK_INK_FRACTION = 0.6  # If the dark tone covers this fraction of the image, it is background.
# Widths, relative to the page, of the bands that may contain a frame and punched holes.
BORDER_FRACTION, MARGIN_FRACTION = 0.03, 0.1


class StrokeStyle(NamedTuple):
    """The geometry of a dataset's drawings, in fractions of the frame's side length."""

    extent: float  # The longer side of the ink's bounding box.
    width: float  # The stroke width.
    centre: tuple[float, float]  # The ink's centre of mass: (row, column).


# Medians over the real drawings. Omniglot's stroke width is constant, so any other has a high NLL.
OMNIGLOT_STYLE = StrokeStyle(extent=68 / 105, width=5 / 105, centre=(49.7 / 105, 51.2 / 105))
MNIST_STYLE = StrokeStyle(extent=20 / 28, width=2.4 / 28, centre=(14.5 / 28, 14.5 / 28))


def extract_binary_ink(dark: np.ndarray) -> np.ndarray:
    """Return the minority tone as ink, preferring `dark` in a near tie: a tight crop can be half ink."""
    return dark if dark.mean() < MAX_DARK_INK_FRACTION else ~dark


def remove_artifacts(ink: np.ndarray) -> np.ndarray:
    """Remove specks and page borders from `ink` [h,w]. Either would distort the drawing's bounding box."""
    from scipy import ndimage  # Slow to import, and only scans need it.

    labels, component_count = ndimage.label(ink, np.ones((3, 3)))
    areas = np.bincount(labels[ink], minlength=component_count + 1)
    is_retained = (areas > 0) & ~_find_border_artifacts(labels, areas, ink & ~ndimage.binary_erosion(ink))

    rows, columns = np.nonzero((is_retained & (areas >= SPECK_FRACTION * areas[is_retained].max()))[labels])
    extent = max(np.ptp(rows), np.ptp(columns))
    margin = int(NEIGHBOURHOOD_FRACTION * extent)
    neighbourhood = tuple(slice(max(0, x.min() - margin), x.max() + 1 + margin) for x in (rows, columns))
    min_area = min((MIN_DOT_FRACTION * extent) ** 2, areas[is_retained].max())
    is_retained &= np.isin(np.arange(component_count + 1), labels[neighbourhood]) & (areas >= min_area)
    return is_retained[labels]


def _find_border_artifacts(labels: np.ndarray, areas: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Flag the connected components in `labels` that are dark scan edges, frames or punched holes."""

    def count_outline_pixels(band: float) -> np.ndarray:
        """Count each component's outline pixels within `band` (a fraction of the side) of the edges."""
        interior = tuple(slice(int(band * side) + 1, side - int(band * side) - 1) for side in labels.shape)
        outer_outline = outline.copy()
        outer_outline[interior] = False
        return np.bincount(labels[outer_outline], minlength=len(areas))

    perimeters, edge_counts = count_outline_pixels(0.5), count_outline_pixels(0)
    in_border, in_margin = (
        count_outline_pixels(band) > 0.95 * perimeters for band in (BORDER_FRACTION, MARGIN_FRACTION)
    )
    interior_perimeters = np.where((edge_counts > 0) | in_margin, 0, perimeters)
    if interior_perimeters.max() <= SPECK_FRACTION * perimeters.max():
        return np.zeros(len(areas), bool)
    widths = areas / perimeters.clip(1)
    is_wide = widths >= 2 * widths[interior_perimeters.argmax()]
    is_dark_edge = is_wide & (edge_counts > perimeters / 5)
    is_artifact = is_dark_edge | in_border | (is_wide & in_margin)
    # If other strokes reach the edge, the drawing was cropped tightly, and border components are ink.
    is_cropped = (
        ~is_artifact & (edge_counts > 0) & (perimeters > SPECK_FRACTION * interior_perimeters.max())
    ).any()
    return is_dark_edge if is_cropped else is_artifact


def redraw_centred(ink: np.ndarray, style: StrokeStyle, frame_shape: tuple[int, int]) -> np.ndarray:
    """Redraw the non-empty mask `ink` [h,w] in `style`, scaled and centred: bool, of `frame_shape`."""
    points, sides = _extract_skeleton_points(ink), np.array(frame_shape)
    points -= points.mean(0)
    points *= (style.extent - style.width) * min(frame_shape) / max(np.ptp(points, axis=0).max(), 1)
    margin = style.width * min(frame_shape) / 2
    centre = np.clip(sides * style.centre, margin - points.min(0), sides - margin - points.max(0))
    return _rasterize_points(points + centre, style, frame_shape)


def redraw_uncentred(ink: np.ndarray, style: StrokeStyle, frame_shape: tuple[int, int]) -> np.ndarray:
    """Redraw a partial drawing in `style`, scaling the page to `frame_shape` and aligning the top centres."""
    scale = min(frame_shape[0] / ink.shape[0], frame_shape[1] / ink.shape[1])
    offset = (0, (frame_shape[1] - scale * ink.shape[1]) / 2)
    return _rasterize_points(_extract_skeleton_points(ink) * scale + offset, style, frame_shape)


def _extract_skeleton_points(ink: np.ndarray) -> np.ndarray:
    """Return points on the centre line of every stroke, as rows and columns of `ink`: float [N,2]."""
    rows, columns = np.nonzero(ink)
    drawing = ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    size = np.ceil(np.array(drawing.shape) * SKELETON_GRID_SIZE / max(drawing.shape)).astype(int)
    image = Image.fromarray(drawing.astype(np.float32))
    coverage = np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
    # A thin line covers only a small part of a downscaled pixel, so lower the threshold to keep it connected.
    resized_ink = coverage > min(coverage.max(), SKELETON_GRID_SIZE / max(drawing.shape)) / 3
    points = np.argwhere(_thin_strokes(resized_ink)) + 0.5
    return points * drawing.shape / size + (rows.min(), columns.min())


def _thin_strokes(ink: np.ndarray) -> np.ndarray:
    """Thin strokes to a width of one pixel without breaking or shortening them (Guo and Hall 1989)."""
    grid = np.pad(ink, 1)
    ink = grid[1:-1, 1:-1]
    offsets = [(0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0), (0, 0)]  # Clockwise from the top.
    previous_count = None
    while previous_count != (previous_count := ink.sum()):
        for rotation in (0, 4):
            neighbours = np.stack([grid[y : y + len(ink), x : x + ink.shape[1]] for y, x in offsets])
            edges, corners = neighbours[0::2], neighbours[1::2]
            next_neighbours = corners | np.roll(edges, -1, axis=0)
            crossing_count = (~edges & next_neighbours).sum(0)
            pair_count = np.minimum((edges | corners).sum(0), next_neighbours.sum(0))
            a, b, c, d = np.roll(neighbours, -rotation, axis=0)[[0, 1, 3, 2]]
            ink &= ~((crossing_count == 1) & (pair_count >= 2) & (pair_count <= 3) & ~((a | b | ~c) & d))
    return ink


def _rasterize_points(points: np.ndarray, style: StrokeStyle, frame_shape: tuple[int, int]) -> np.ndarray:
    """Mask the pixels whose centres are within half the stroke width of one of `points` [N,2]."""
    from scipy.spatial import KDTree

    radius = max(style.width * min(frame_shape) / 2, 0.6)
    centres = np.moveaxis(np.indices(frame_shape), 0, -1) + 0.5
    return np.isfinite(KDTree(points).query(centres, distance_upper_bound=radius)[0])
