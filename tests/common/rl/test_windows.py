"""From env to batch, through segments and the ring, against an oracle that knows whole episodes."""

import random

import numpy as np
import pytest

from apex_mesh.common.rl.windows import discounted_returns, n_step_returns, rows_at, stack_frames
from apex_mesh.replay.prioritized import PrioritizedReplay
from support.envs import Scripted
from support.parts import collect, make_agent

GAMMA = 0.5


def oracle(env, episode, step, n, frames):
    length = Scripted.length(env, episode)
    end = min(step + n, length)
    rewards = [Scripted.reward(env, episode, t) for t in range(step + 1, end + 1)]
    dead = end == length and Scripted.terminates(env, episode)

    def stack(t):
        return [[env, episode, max(0, t - back)] for back in reversed(range(frames))]

    total = sum(GAMMA**j * reward for j, reward in enumerate(rewards))
    return total, 0 if dead else GAMMA ** (end - step), stack(step), stack(end)


@pytest.mark.parametrize("segment", [1, 2, 5, 16])
@pytest.mark.parametrize(("n", "frames"), [(1, 1), (3, 4), (5, 2)])
def test_samples_equal_the_whole_episode_oracle(segment, n, frames):
    settings = f"actor.segment={segment}", f"agent.n_step={n}", f"network.frames={frames}"
    small_ring = "actor.envs=3", "replay.capacity=100", "replay.warmup=1", "replay.batch_size=32"
    agent = make_agent("Scripted", *settings, *small_ring)
    replay = PrioritizedReplay(agent.layout(), agent.config.replay, seed=0)
    messages = collect(agent, 96 // segment)
    random.Random(0).shuffle(messages)
    for message in messages:
        replay.add(message.rows, message.windows)
        if not replay.size:
            continue
        rows = replay.sample(0).rows
        returns = n_step_returns(rows["reward"], rows, frames - 1, n, GAMMA)
        now = stack_frames(rows, np.full_like(returns.end, frames - 1), frames)
        later = stack_frames(rows, returns.end, frames)
        for i, (env, episode, step) in enumerate(now[:, -1].astype(int).tolist()):
            assert step < Scripted.length(env, episode), "a last row was sampled"
            found = returns.reward[i].item(), returns.discount[i].item()
            assert (*found, now[i].tolist(), later[i].tolist()) == oracle(
                env, episode, step, n, frames
            )


@pytest.mark.parametrize("segment", [1, 4, 7])
def test_every_transition_is_learnable_exactly_once(segment):
    agent = make_agent("Scripted", "actor.envs=1", f"actor.segment={segment}", "network.frames=3")
    layout, seen, counted = agent.layout(), [], 0
    for message in collect(agent, 84 // segment):
        starts = message.rows["obs"][:, 2 : 2 + segment]
        seen += starts[layout.learnable(message.rows["last"])].astype(int).tolist()
        counted += layout.transitions(message.rows["last"]).sum()
    env = seen[0][0]
    everything = [[env, e, t] for e in range(99) for t in range(Scripted.length(env, e))]
    assert seen == everything[: len(seen)]
    assert counted == len(seen) > 60


def test_returns_for_several_steps_at_once():
    #                     t:  0    1    2 (end) 3 (first) 4
    reward = np.array([[99.0, 1.0, 10.0, 77.0, 100.0, 1000.0]])
    last = np.array([[0, 0, 1, 0, 0, 0]], dtype=bool)
    returns = n_step_returns(reward, {"last": last, "terminal": last}, start=0, n=2, gamma=0.5)
    assert returns.reward.tolist() == [[6, 10, 0, 600]]
    assert returns.discount.tolist() == [[0, 0, 0, 0.25]]
    assert returns.end.tolist() == [[2, 2, 2, 5]]


def test_rows_are_picked_per_batch_item():
    column = np.arange(12).reshape(2, 3, 2)
    picked = rows_at(column, np.array([[2, 0], [1, 1]]))
    np.testing.assert_array_equal(picked, [[[4, 5], [0, 1]], [[8, 9], [8, 9]]])


def test_a_lost_life_ends_returns_and_play_goes_on():
    reward, terminal = (
        np.array([[0.0, 1.0, 10.0, 100.0, 1000.0]]),
        np.array([[0, 1, 0, 0, 0]], bool),
    )
    rows = {"last": np.zeros_like(terminal), "terminal": terminal}
    returns = n_step_returns(reward, rows, start=0, n=2, gamma=0.5)
    assert returns.reward.tolist() == [[1, 60, 600]]
    assert returns.discount.tolist() == [[0, 0.25, 0.25]]


def test_returns_stop_at_terminals_and_bootstrap_at_time_outs_and_at_the_segments_end():
    returns = discounted_returns(
        reward=np.float32([[99, 1, 2, 0, 4, 0, 8, 16]]),
        value=np.float32([[99, 99, 99, 99, 10, 99, 99, 20]]),
        last=np.array([[0, 0, 1, 0, 1, 0, 0, 0]], bool),
        terminal=np.array([[0, 0, 1, 0, 0, 0, 0, 0]], bool),
        gamma=0.5,
    )
    assert returns[0, [0, 1, 3, 5, 6]].tolist() == [2, 2, 9, 21, 26]
