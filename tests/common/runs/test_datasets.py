import minari
import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.runs import datasets
from apex_mesh.common.runs.datasets import read_dataset, write_dataset
from apex_mesh.common.spaces.numbered_actions import NumberedActions
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.spaces.vector_actions import VectorActions

SEEN = spaces.Dict(
    camera=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    rest=spaces.Tuple([spaces.Discrete(3, start=2), spaces.Box(-np.inf, np.inf, (2,), np.float64)]),
)
DONE = spaces.Dict(
    level=spaces.Box(np.float32([-2, 5]), np.float32([3, 5])),
    count=spaces.Box(-3, 4, (2,), np.int32),
    parts=spaces.MultiDiscrete([2, 5], start=[1, -1]),
    switches=spaces.MultiBinary(2),
)
TASK = TaskSpec(SEEN, DONE, masked=True)


@pytest.fixture
def episodes(tmp_path, monkeypatch):
    def episode(steps, terminates):
        seen, done = (
            [SEEN.sample() for _ in range(steps + 1)],
            [DONE.sample() for _ in range(steps)],
        )
        masks = [{"switches": np.int8([step % 3, 2])} for step in range(steps + 1)]
        ends = [False] * (steps - 1) + [terminates]
        return Trajectory(seen, masks, done, list(np.arange(steps) / 2), ends)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    SEEN.seed(0), DONE.seed(0)
    return [episode(3, True), episode(1, False)]


@pytest.mark.parametrize("name", ["plant/rule-v0", "my logs (1)"])
def test_episodes_come_back_whole_by_id_and_by_folder(episodes, name):
    write_dataset(name, TASK, episodes)
    np.testing.assert_equal(
        [episode.rows(TASK) for episode in read_dataset(name, TASK)],
        [episode.rows(TASK) for episode in episodes],
    )
    with pytest.raises(ConfigError, match="exists already"):
        write_dataset(name, TASK, episodes)


def test_minari_itself_reads_it(episodes):
    write_dataset("plant/rule-v0", TASK, episodes)
    dataset = minari.load_dataset("plant/rule-v0")
    assert (dataset.total_steps, dataset[1].truncations.tolist()) == (4, [True])
    assert "plant/rule-v0" in minari.list_local_datasets()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"level": spaces.Box(-1, 1, (2,))}, r"its action\.level is Box.*the env's is Box\(-1"),
        ({"gear": spaces.Discrete(2)}, r"its action\.gear is absent"),
        ({"parts": spaces.MultiDiscrete([2, 5])}, r"its action\.parts is Multi"),
    ],
)
def test_other_spaces_are_refused_by_name(episodes, change, message):
    write_dataset("logs", TASK, episodes)
    with pytest.raises(ConfigError, match=message):
        next(read_dataset("logs", TaskSpec(SEEN, spaces.Dict(DONE.spaces | change))))


def test_one_that_is_absent_damaged_or_too_large_is_refused(episodes, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="no Minari dataset 'absent-v0'"):
        next(read_dataset("absent-v0", TASK))
    write_dataset("logs", TASK, episodes)
    (tmp_path / "logs/data/main_data.hdf5").write_bytes(b"cut short")
    with pytest.raises(ConfigError, match="Cannot read the dataset 'logs'"):
        next(read_dataset("logs", TASK))
    monkeypatch.setattr(datasets, "MOST_BYTES", 1000)
    with pytest.raises(ConfigError, match="Keep fewer episodes"):
        next(read_dataset("logs", TASK))


@pytest.mark.parametrize(
    "actions",
    [VectorActions(DONE), NumberedActions(DONE["parts"]), NumberedActions(SEEN["rest"][0])],
)
def test_an_envs_action_becomes_the_row_that_would_give_it(actions):
    space = actions.space
    space.seed(0)
    for action in (space.sample() for _ in range(50)):
        (again,) = actions.for_each_env(actions.from_env(action)[None])
        assert spaces.flatten(space, again) == pytest.approx(
            spaces.flatten(space, action), abs=1e-6
        )
