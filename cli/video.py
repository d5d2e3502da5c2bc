"""`apex eval --video`: one episode of a policy, as a GIF or an MP4."""

from contextlib import chdir, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.envs.failures import failures_of
from apex_mesh.common.episodes.drawn import Drawn
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import writing

PALETTE_PER_FRAME = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
ENCODINGS: dict[str, dict[str, Any]] = {
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "macro_block_size": 1,
        "output_params": ["-vf", PALETTE_PER_FRAME],
    },
    # Players need sides of even length.
    ".mp4": {"macro_block_size": 1, "output_params": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]},
}


def film(agent: Agent[Any], seed: int, cut_at: int, path: Path) -> None:
    if (encoding := ENCODINGS.get(path.suffix.lower())) is None:
        raise ConfigError(f"The name {path.name!r} must end in {' or '.join(ENCODINGS)}.")
    ffmpeg = import_extra("imageio_ffmpeg", "imageio-ffmpeg", "--video")
    with chdir(Path.cwd()), failures_of(agent.config.env.id), closing(Drawn(agent)) as drawn:
        pictures = (_as_rgb(drawn.env.render()) for _ in drawn.steps(seed, cut_at))
        height, width = (first := next(pictures)).shape[:2]
        with writing(path):
            path.touch()  # ffmpeg would not say why it cannot
        rate = drawn.env.metadata.get("render_fps") or 30
        writer = ffmpeg.write_frames(str(path.resolve()), (width, height), fps=rate, **encoding)
        with closing(writer), writing(path):
            for picture in chain([None, first], pictures):  # None starts it
                writer.send(picture)


def _as_rgb(rendered: Any) -> Array:
    picture = np.atleast_3d(rendered)
    if np.ndim(rendered) not in (2, 3) or picture.shape[2] not in (1, 3, 4):
        shape = np.shape(rendered) or rendered
        raise ConfigError(f"The env's render gave {shape}, and not a picture [height, width, 3].")
    if picture.dtype.kind == "f":
        if picture.max() > 1:
            raise ConfigError("The env's render gave floats above 1. Let it return uint8.")
        picture = picture * 255
    return np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3)).astype(np.uint8, order="C")
