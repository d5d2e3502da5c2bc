import gymnasium as gym
import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.loop import LoopBatch
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.envs.vector import VectorBatch
from apex_mesh.common.spaces.task import TaskSpec
from support.envs import Scripted
from support.parts import Stepper, task_for

SCRIPTED = TaskSpec(Scripted.observation_space, Scripted.action_space)


def run(batch, steps):
    """The rows of each env, read only after all steps, so that shared arrays would show."""
    batch = Stepper(batch)
    history = [batch.reset(0)] + [batch.step(np.zeros(batch.size, int)) for _ in range(steps - 1)]
    names = "obs", "reward", "first", "last", "terminal"
    return [
        [tuple(s[n][env].tolist() for n in names) for s in history] for env in range(batch.size)
    ]


def plain_rows(number, steps):
    env, rows = Scripted(), []
    env.shown[0] = number
    while len(rows) < steps:
        rows.append((env.reset()[0].tolist(), 0.0, True, False, False))
        while not rows[-1][3]:
            observation, reward, terminal, timeout, _ = env.step(0)
            rows.append((observation.tolist(), reward, False, terminal or timeout, terminal))
    return rows[:steps]


@pytest.mark.parametrize(
    "batch",
    [
        lambda: LoopBatch([Scripted() for _ in range(3)], SCRIPTED),
        lambda: NativeBatch(gym.vector.SyncVectorEnv([Scripted] * 3, copy=False), SCRIPTED),
    ],
    ids=["loop", "native"],
)
def test_batches_give_the_rows_of_a_plain_loop(batch):
    for rows in run(batch(), 60):
        assert rows == plain_rows(rows[0][0][0], 60)


def test_the_native_cartpole_gives_the_rows_of_a_plain_loop():
    settings = EnvSettings(id="CartPole-v1")
    batch = make_batch(settings, task_for(settings), 2)
    assert isinstance(batch, NativeBatch)
    plain = gym.make("CartPole-v1")
    for rows in run(batch, 50):
        over = True
        for observation, reward, first, last, terminal in rows:
            assert first == over
            if first:
                plain.reset()
                plain.unwrapped.state, expected = np.array(observation), (observation, 0, False)
            else:
                expected = plain.step(0)
            np.testing.assert_allclose(observation, expected[0], atol=1e-5)
            assert (reward, last, terminal) == (expected[1], expected[2], expected[2])
            over = last


def test_the_native_cartpole_times_out_without_a_terminal():
    settings = EnvSettings(id="CartPole-v1")
    batch = Stepper(make_batch(settings, task_for(settings), 2))
    step, ends = batch.reset(0), []
    for count in range(1, 502):
        step = batch.step((step["obs"] @ [0.1, 0.5, 10, 2] > 0).astype(int))  # this balances it
        if step["last"].any():
            ends.append((count, step["last"].all(), step["terminal"].any()))
    assert ends == [(500, True, False)]
    assert step["first"].all()


def test_a_vector_env_with_another_autoreset_mode_is_read_copy_by_copy(monkeypatch):
    def same_step(num_envs):
        return gym.vector.SyncVectorEnv([Scripted] * num_envs, autoreset_mode="SameStep")

    spec = gym.envs.registration.EnvSpec("Same-v0", Scripted, vector_entry_point=same_step)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert isinstance(make_batch(EnvSettings(id=spec.id), SCRIPTED, 2), VectorBatch)


def test_an_env_with_other_spaces_than_the_learners_is_refused():
    with pytest.raises(ConfigError, match="same version"):
        make_batch(EnvSettings(id="Acrobot-v1"), SCRIPTED, 1)
