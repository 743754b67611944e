"""Artists whose font sizes and line widths scale with the axes."""

from collections.abc import Callable
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import Patch

from bnppl.plots.style import LITERAL_TEXT
from bnppl.utils.typing import Floats


class ScaledArtists(Artist):
    """Stores sizes in data units, and converts them to points before each draw."""

    zorder = -1

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._sizes: list[tuple[Callable[[float], None], float]] = []
        ax.add_artist(self).set_in_layout(False)

    def add_patch(self, patch: Patch, line_width: float) -> None:
        """Add `patch`, with `line_width` in data units."""
        self._ax.add_artist(patch).set_in_layout(False)
        patch.set_linewidth(line_width)
        self._sizes.append((patch.set_linewidth, line_width))

    def add_text(self, text: str, position: Floats, size: float, **options: Any) -> None:
        """Add literal text, centred unless `options` overrides the alignment."""
        options = {"ha": "center", "va": "center"} | LITERAL_TEXT | options
        label = self._ax.text(position[0], position[1], text, size=size, **options)
        label.set_in_layout(False)
        self._sizes.append((label.set_fontsize, size))

    def draw(self, renderer: RendererBase) -> None:
        """Update every size for the current scale."""
        scale = self._ax.bbox.width / self._ax.viewLim.width * 72 / self._ax.figure.dpi
        for setter, size in self._sizes:
            setter(size * scale)
