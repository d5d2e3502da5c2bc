"""CartPole in other units, which no preset knows."""

import gymnasium as gym
from gymnasium.wrappers import TransformObservation, TransformReward


def cartpole(factor: float) -> gym.Env:
    env = TransformReward(gym.make("CartPole-v1"), lambda reward: factor * float(reward))
    space = gym.spaces.Box(-float("inf"), float("inf"), (4,))
    return TransformObservation(env, lambda observation: factor * (observation + 10), space)
