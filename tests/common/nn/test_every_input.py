"""Every element of an observation reaches the network's output, whatever its shape."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.tables import merge
from apex_mesh.common.runs.presets import automatic_preset
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.spaces.task import TaskSpec

USUAL_SIDES = 32, 40, 48, 64, 84, 96, 128


def random_space(rng, nested=True):
    sides = [int(rng.choice([rng.integers(1, 32), rng.integers(32, 70)])) for _ in range(2)]
    channels = int(rng.integers(1, 7))
    shape = [sides[:1], sides, [*sides, channels], [channels, *sides], [2, 3, 4, 5]][
        rng.integers(5)
    ]
    dtype = [np.uint8, np.float32, np.bool_, np.int16][rng.integers(4)]
    box = spaces.Box(0, 1, tuple(shape), dtype)
    if nested and rng.random() < 0.3:
        return spaces.Dict(a=box, b=random_space(rng, False), c=spaces.Discrete(3))
    return box


def blind_spots(space, name, changes=None):
    """With positive weights and inputs, no ReLU and no cancellation hides a path."""
    task = TaskSpec(space, spaces.Discrete(2))
    preset = automatic_preset(name, "", task.with_parts().kind).settings
    plain = {"agent": {"name": name}, "network": {"layer_norm": False, "standardize": False}}
    agent = agent_class(name)(parse_config(merge(preset, plain, changes or {})), task)
    torso = agent.policy.torso
    with torch.no_grad():
        for weights in torso.parameters():
            weights.abs_().add_(0.01)
    shape = task.flat_observation.shape
    frames = torch.ones(1, agent.config.network.frames, *shape, requires_grad=True)
    if agent.task.by_part:  # or its uint8 images would take no gradient
        torso.front._parts = [
            part._replace(column=part.column.model_copy(update={"dtype": "float32"}))
            for part in torso.front._parts
        ]
    torso(frames).sum().backward()
    return int((frames.grad == 0).sum())


@pytest.mark.parametrize("name", ["apex", "sac", "r2d2", "a3c"])
def test_no_element_of_a_random_space_is_left_out(name):
    rng = np.random.default_rng(len(name) + ord(name[0]))
    usual = [spaces.Box(0, 255, (side, side, 3), np.uint8) for side in USUAL_SIDES]
    for space in [*usual, *(random_space(rng) for _ in range(40))]:
        assert blind_spots(space, name) == 0, space


def test_a_run_from_before_the_padding_keeps_its_blind_edge():
    unpadded = {"network": {"pad_images": False, "frames": 1}}
    assert blind_spots(spaces.Box(0, 255, (40, 40), np.uint8), "apex", unpadded) == 40**2 - 36**2


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(-np.inf, np.inf, (32, 33)), "vector"),
        (spaces.Box(0, np.tile(np.arange(1, 41, dtype=np.float32), (40, 1))), "vector"),
        (spaces.Box(0, 1, (40, 40)), "pixels"),
        (spaces.Box(0, 9, (120, 160)), "pixels"),
        (spaces.Box(0, 1, (3, 32, 48)), "pixels"),
        (spaces.Box(0, 255, (32, 33), np.uint8), "pixels"),
    ],
)
def test_a_table_of_readings_is_no_picture(space, kind):
    assert TaskSpec(space, spaces.Discrete(2)).kind == kind
