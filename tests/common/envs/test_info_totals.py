import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.envs.info_totals import MOST_KEYS, add_step
from apex_mesh.common.envs.loop import LoopBatch
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.episodes import statistics
from apex_mesh.common.episodes.statistics import info_figures
from apex_mesh.common.protocol.messages import Experience
from support.envs import Scripted
from support.parts import Stepper, make_agent, play


def totals_of(*infos):
    found = {}
    for info in infos:
        add_step(found, info)
    return found


def test_each_number_is_summed_averaged_and_kept_per_episode():
    first = totals_of({"cost": 1, "alarm": True}, {"cost": np.float32(2)}, {"cost": np.array(6.0)})
    assert info_figures([first, totals_of({"cost": 5})]) == {
        "cost": {"sum": 7, "mean": 4, "last": 5.5},
        "alarm": {"sum": 0.5, "mean": 1, "last": 1},
    }


def test_anything_else_is_ignored():
    others = {"a": "1", "b": [1], "c": np.ones(2), "d": None, "e": {"f": 1}, "g": np.nan, "h": 1j}
    assert totals_of(others, {3: 1, "x" * 65: 1, "is_success": True, "i": -np.inf}) == {}


def test_keys_beyond_the_limit_are_left_out_with_one_warning(caplog, monkeypatch):
    statistics._warn_of_excess.cache_clear()
    monkeypatch.setattr(statistics.log, "handlers", [caplog.handler])
    monkeypatch.setattr(statistics.log, "propagate", False)
    crowded = totals_of({f"car {number}": 1 for number in range(1000)})
    for _ in range(2):
        assert list(info_figures([crowded])) == [f"car {number}" for number in range(MOST_KEYS)]
    assert len(caplog.records) == 1


def test_the_largest_info_totals_fit_a_message():
    widest = totals_of({chr(0x1F300 + number) * 64: 0.1 for number in range(100)})
    message = Experience(plan="p", actor="a", serial=0, updates=0, rows={}, tallies=[widest] * 100)
    bound = make_agent("Constant").layout().message_bytes
    assert Experience.decode(message.encode(), bound).info_totals[99] == widest


class Reporting(gym.Wrapper):
    def step(self, action):
        shown, reward, *ending, _ = self.env.step(action)
        return shown, reward, *ending, {"pay": reward} | ({"odd": 1} if shown[2] % 2 else {})


def test_a_vector_envs_info_totals_are_those_of_a_loop():
    def make(number):
        (env := Scripted()).shown[0] = number
        return Reporting(env)

    task = task_of(make(0))
    native = NativeBatch(SyncVectorEnv([lambda n=n: make(n) for n in range(3)]), task)
    batches = Stepper(native), Stepper(LoopBatch([make(number) for number in range(3)], task))
    for batch in batches:
        batch.reset(0)
    for _ in range(30):
        for batch in batches:
            batch.step(np.zeros(3, int))
        assert native.notes == batches[1].batch.notes


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(("limit", "steps"), [(100, 7), (4, 4)])
def test_an_evaluation_adds_up_each_episode_even_if_it_is_cut_off(isolate, limit, steps):
    settings = f"env.isolate={isolate}", f"evaluation.max_steps={limit}"
    played = play(make_agent("support.scored:Metered", *settings), episodes=3, envs=2)
    assert [each["step"] for each in played.info_totals] == [
        (sum(range(steps + 1)), steps, steps)
    ] * 3
