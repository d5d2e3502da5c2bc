"""First layers of your own, and a run that is started from Python.

python own_network.py
"""

import torch
from courier import Courier
from gymnasium import spaces
from torch import Tensor, nn

from apex_mesh import load_policy, train


class Bearings(nn.Module):
    """Sees where the parcel and the address lie from the courier, wherever on the map that is."""

    def __init__(self, space: spaces.Dict, frames: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(frames * 6, 64), nn.ReLU())

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        places = observation["places"]  # [batch, frames, 3, 2]
        offsets = places[:, :, 1:] - places[:, :, :1]
        return self.layers(torch.cat([offsets.flatten(1), observation["carrying"].flatten(1)], 1))


if __name__ == "__main__":  # actors import this file too
    settings = {"network.custom": Bearings, "network.hidden": [64]}
    policy = load_policy(
        train(Courier, settings=settings, target_return=1, run_dir="runs/bearings")
    )
    print("Its first move is", policy.act(*Courier().reset(seed=0)))
