"""An encoder for each part of a Dict or Tuple observation that has images in it."""

import torch
from torch import Tensor, nn

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.convolutions import Convolutions
from apex_mesh.common.nn.standardize import Standardize
from apex_mesh.common.spaces.image_parts import Part

REST_WIDTH = 128
"""So that one switch is not lost among the thousand features of an image."""


class PartsEncoder(nn.Module):
    """Convolutions for each image, and one dense layer for the rest, which embeds categories."""

    def __init__(self, parts: list[Part], settings: NetworkSettings) -> None:
        super().__init__()
        self._parts = parts
        images = [part.column for part in parts if part.is_image]
        rest = settings.frames * sum(part.column.size for part in parts if not part.is_image)
        padded = settings.model_copy(update={"pad_images": True})  # no release had them unpadded
        convolutions = [Convolutions(image.shape, padded) for image in images]
        dense = (
            [nn.Sequential(nn.Flatten(), nn.Linear(rest, REST_WIDTH), nn.ReLU())] if rest else []
        )
        self.encoders = nn.ModuleList(convolutions + dense)
        scaled = [int(image.dtype != "uint8") for image in images] + [rest] * bool(rest)
        self.scalings = nn.ModuleList(
            Standardize(width) if width and settings.standardize else nn.Identity()
            for width in scaled
        )
        self.width = sum(layers.width for layers in convolutions) + REST_WIDTH * bool(rest)

    def fit(self, frames: Tensor) -> None:
        for scaling, inputs in zip(self.scalings, self._inputs(frames), strict=True):
            if isinstance(scaling, Standardize):
                scaling.fit(inputs)

    def forward(self, frames: Tensor) -> Tensor:
        each = zip(self.encoders, self.scalings, self._inputs(frames), strict=True)
        return torch.cat([encode(scale(x).view(x.shape)) for encode, scale, x in each], 1)

    def _inputs(self, frames: Tensor) -> list[Tensor]:
        """From packed bytes, or from the flattened floats that an exported policy takes."""
        images: list[Tensor] = []
        rest: list[Tensor] = []
        packed = not frames.is_floating_point()
        sizes = [part.column.nbytes if packed else part.column.size for part in self._parts]
        for (column, is_image), values in zip(self._parts, frames.split(sizes, 2), strict=True):
            dtype = getattr(torch, column.dtype)
            if packed and dtype != torch.uint8:  # the copy is aligned
                values = values.clone(memory_format=torch.contiguous_format).view(dtype)
            (images if is_image else rest).append(values.to(dtype).unflatten(2, column.shape))
        return [*images, torch.cat(rest, 2)] if rest else images
