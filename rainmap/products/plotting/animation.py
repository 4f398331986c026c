"""Writing a GIF one frame at a time. Pillow's own writer holds every frame in memory."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from PIL import GifImagePlugin, Image

from rainmap.core.files import replacing
from rainmap.products.plotting.picture import WARNING_RED, Picture
from rainmap.products.plotting.scenes import Scene
from rainmap.report.figures import INK, NODATA_GREY

_FRAME_MILLISECONDS = 400


def write_gif(path: Path, picture: Picture, scenes: Iterable[Scene]) -> None:
    palette = _palette(picture)
    with replacing(path) as partial, partial.open("wb") as file:
        for frame in _frames(picture, iter(scenes)):
            indexed = frame.quantize(palette=palette, dither=Image.Dither.NONE)
            if not file.tell():
                file.writelines(GifImagePlugin.getheader(indexed, info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(indexed, duration=_FRAME_MILLISECONDS))
        file.write(b";")  # the format's trailer


def _frames(picture: Picture, scenes: Iterator[Scene]) -> Iterator[Image.Image]:
    """Lay out and draw the ticks and legend once: they take most of a figure's time."""
    axes, canvas = picture.axes, cast(FigureCanvasAgg, picture.figure.canvas)
    picture.show(first := next(scenes))
    picture.title.set_alpha(0)
    canvas.draw()
    picture.title.set_alpha(1)
    background = canvas.copy_from_bbox(picture.figure.bbox)
    for scene in chain([first], scenes):
        picture.show(scene)
        canvas.restore_region(background)
        for artist in (picture.image, *axes.collections, *axes.texts, picture.title):
            axes.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _palette(picture: Picture) -> Image.Image:
    """The map's colours, and the blends at the edges of lines and letters, for every frame."""
    fills = np.unique(picture.image.get_cmap()(np.linspace(0, 1, 160))[:, :3], axis=0)
    grounds = [to_rgb("white"), *picture.image.get_cmap()([0.0, 0.5, 1.0])[:, :3]]
    blends = [np.linspace(ground, to_rgb(INK), 16) for ground in grounds]
    blends += [np.linspace(to_rgb(NODATA_GREY), to_rgb(INK), 8)]
    blends += [np.linspace(to_rgb(WARNING_RED), to_rgb("white"), 8)]
    palette = Image.new("P", (1, 1))
    palette.putpalette((np.concatenate([fills, *blends]) * 255).round().astype(np.uint8).tobytes())
    return palette
