import sys

import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.runs.folder import SavedPolicy
from apex_mesh.common.spaces.task import TaskSpec
from support.parts import make_agent, play, task_for, train


def test_a_nested_space_survives_a_file_and_flattens_alike():
    parts = [spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))]
    space = spaces.Dict([("z", spaces.Tuple(parts)), ("action_mask", spaces.MultiBinary(2))])
    task = TaskSpec(space, spaces.Discrete(2, start=5), masked=True)
    saved = SavedPolicy(config={}, task=task.to_data(), updates=0, mean_return=0, state_dict={})
    reopened = TaskSpec.from_data(SavedPolicy.decode(saved.encode()).task)

    step = reopened.blank_step(1)
    reopened.observe(step, 0, {"z": (3, [1, 0], [0.5, -1]), "action_mask": [0, 1]}, {})
    assert step["obs"][0].tolist() == [0, 1, 0, 0, 1, 1, 0, 0, 0.5, -1, 0, 1]
    assert step["action_mask"][0].tolist() == [False, True]
    assert reopened.actions.for_each_env(np.array([1])) == [6]


def test_an_observation_of_the_wrong_shape_is_not_broadcast():
    task = TaskSpec(spaces.Box(0, 1, (3,)), spaces.Discrete(2))
    with pytest.raises(ConfigError, match=r"shape \(1,\)"):
        task.observe(task.blank_step(1), 0, np.ones(1), {})


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("support.envs:Scriptd", {}, "Did you mean 'Scripted'"),
        ("no_such_module:Env", {}, "Cannot import 'no_such_module'"),
        ("envs/maze.py:Maze", {}, "not a module name"),
        ("support.commands:Path", {}, "neither a gymnasium.Env class nor a function"),
        ("builtins:dict", {}, "returned a dict"),
        ("support.awkward:Wordy", {}, "Text spaces are not supported"),
        ("CartPole-v1", {"gravity": 1}, "gravity"),
        ("LunarLander-v3", {}, "pip install box2d"),
        ("ALE/NoSuchGame-v5", {}, "pip install ale-py"),
    ],
)
def test_an_unusable_env_is_explained(monkeypatch, env, kwargs, message):
    for missing in "Box2D", "ale_py":
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ConfigError, match=message):
        task_for(EnvSettings(id=env, kwargs=kwargs))


@pytest.mark.parametrize("name", ["OldReset", "NoInfo", "NotGymnasium"])
def test_the_old_gym_api_is_named(name):
    with pytest.raises(ConfigError, match="old Gym API"):
        task_for(EnvSettings(id=f"support.awkward:{name}"))


def test_an_image_of_large_floats_is_learned_from():
    settings = "agent.gamma=0", "network.convolutions=[[4, 6, 6]]", "replay.batch_size=16"
    agent = make_agent("support.awkward:depth_map", "optimizer.learning_rate=0.005", *settings)
    assert agent.task.kind == "pixels"
    train(agent, 100)
    assert play(agent, episodes=2).returns == [6, 6]
