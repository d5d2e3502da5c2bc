"""What each study of curves.py trains, and for how long."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

FIRST_SEED = 101
MINATAR_GAMES = "Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"
TOY_TEXT = "Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"
SEA_SIZES = 10, 20, 30
PEER = "sb3-dqn"
CARTPOLE = "--env=CartPole-v1 --target-return=475 --max-seconds=120"
BREAKOUT = "--env=MinAtar/Breakout-v1 --max-seconds=600 --set=evaluation.episodes=100"
WORDLE = "--env=apex/Wordle-v0"
RAW_REWARDS = "--set=env.normalize_rewards=false"
"""As `rlsvi` has them in its presets for these tasks."""
UNSELECTED = "--preset=vector --set=evaluation.every=1000000 --set=actor.envs=16"
RATIOS = {
    "apex": (8, 64),
    "dqn": (8, 32),
    "rainbow": (8, 32),
    "r2d2": (4, 32),
    "rlsvi": (2, 32),
    "offpolicy-ac": (4, 32),
    "dpg": (16, 32),
}
"""The floor and the cap in each agent's preset `vector`."""
PLAIN_NETWORK = (
    "--set=network.hidden=[50,50] --set=network.layer_norm=false --set=network.standardize=false"
)


@dataclass(frozen=True)
class Study:
    tasks: dict[str, str]
    """Each task's options for `apex train`."""
    agents: dict[str, str]
    """Each agent's own options. A further word in its name tells variants apart."""
    seeds: int = 3
    fresh_episodes: int = 100
    only: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For an agent that skips some tasks, those that it runs."""
    fewer_seeds: dict[str, int] = field(default_factory=dict)

    def runs(self) -> Iterator[tuple[str, str, int]]:
        """The task, the agent and the seed of each."""
        for number, task, agent in product(range(self.seeds), self.tasks, self.agents):
            plays = task in self.only.get(agent, self.tasks)
            if plays and number < self.fewer_seeds.get(agent, self.seeds):
                yield task, agent, FIRST_SEED + number


def plain(*agents: str) -> dict[str, str]:
    return dict.fromkeys(agents, "")


STUDIES = {
    "cartpole": Study(
        {"CartPole-v1": CARTPOLE},
        plain("apex", "dqn", "rainbow", "r2d2", "rlsvi"),
    ),
    "breakout": Study(
        {"MinAtar Breakout": f"{BREAKOUT} --target-return=25"},
        plain("apex", "rainbow"),
        seeds=5,
        fewer_seeds={"rainbow": 3},
    ),
    "breakout-50": Study({"MinAtar Breakout": f"{BREAKOUT} --target-return=50"}, plain("apex")),
    "minatar": Study(
        {game: f"--env=MinAtar/{game}-v1 --max-seconds=180" for game in MINATAR_GAMES},
        plain("apex", PEER),
        seeds=1,
    ),
    "cue": Study(
        {
            "A cue 20 steps before the choice": "--env=memory_tasks:Cue --target-return=0.99 "
            "--max-seconds=30 --set=evaluation.episodes=100"
        },
        plain("r2d2", "apex"),
        fresh_episodes=1000,
    ),
    "blind": Study(
        {
            "CartPole without velocities": "--env=memory_tasks:blind_cartpole "
            "--target-return=400 --max-seconds=180"
        },
        {"r2d2": "--preset=cartpole"},
    ),
    "deepsea": Study(
        {
            str(size): f"--env=apex/DeepSea-v0 --set=env.kwargs.size={size} --target-return=0.98 "
            + ("--max-episodes=10000 --max-seconds=60" if size <= 20 else "--max-seconds=240")
            for size in SEA_SIZES
        },
        {"rlsvi": "", "dqn": RAW_REWARDS, "dqn plain": f"{RAW_REWARDS} {PLAIN_NETWORK}"},
        seeds=5,
        fresh_episodes=1,
        only={"dqn": ("10", "20"), "dqn plain": ("20",)},
    ),
    "swingup": Study(
        {"Cart-pole swing-up": "--env=apex/CartPoleSwingUp-v0 --max-steps=1200000"},
        {"rlsvi": "", "dqn": RAW_REWARDS},
        fresh_episodes=20,
    ),
    "atari100k": Study(
        {"Ms Pac-Man": "--env=ALE/MsPacman-v5 --max-steps=100000"},
        {"rainbow": "--preset=data-efficient"},
        seeds=1,
        fresh_episodes=30,
    ),
    "untuned": Study(
        {
            name: f"--env={name} --max-seconds={120 if name == TOY_TEXT[0] else 30}"
            for name in TOY_TEXT
        },
        plain("apex"),
        seeds=1,
        fresh_episodes=1000,
    ),
    "blackjack": Study(
        {"Blackjack-v1": "--env=Blackjack-v1 --max-seconds=30"},
        plain("apex"),
        seeds=1,
        fresh_episodes=20_000,
    ),
    "scales": Study(
        {
            f"CartPole times {factor}": f"--env=scaled_task:cartpole --max-seconds=60 "
            f"--set=env.kwargs.factor={factor} --target-return={475 * factor}"
            for factor in (1e-4, 1, 1e4)
        },
        plain("apex"),
        seeds=1,
    ),
    # No evaluation picks the policy here, as a slow run could not afford one.
    "ratio": Study(
        {
            "CartPole-v1": f"--env=CartPole-v1 {UNSELECTED} --max-steps=10000",
            "Pendulum-v1": f"--env=Pendulum-v1 {UNSELECTED} --max-steps=10000",
        },
        {
            f"{agent} at {ratio}": f"--set=replay.samples_per_insert={ratio}"
            for agent, ratios in RATIOS.items()
            for ratio in ratios
        },
        seeds=2,
        fresh_episodes=20,
        only={
            f"{agent} at {ratio}": ("Pendulum-v1" if agent == "dpg" else "CartPole-v1",)
            for agent, ratios in RATIOS.items()
            for ratio in ratios
        },
    ),
    "gradients": Study(
        {
            f"CartPole-v1, {name}": f"{CARTPOLE} --actors={count}"
            for count, name in ((1, "1 actor"), (4, "4 actors"))
        },
        plain("a3c", "offpolicy-ac"),
        seeds=5,
    ),
    "ablation": Study(
        {"CartPole-v1": CARTPOLE},
        {
            "offpolicy-ac": "",
            "offpolicy-ac without importance weights": "--set=agent.importance_weights=false",
            "offpolicy-ac without the critic-aware factor": "--set=agent.critic_aware=false",
            "offpolicy-ac without interpolation": "--set=agent.interpolation=0",
        },
    ),
    "pong": Study(
        {
            "Pong from RAM": "--env=ALE/Pong-v5 --set=env.kwargs.obs_type=ram --target-return=3 "
            "--max-steps=6000000"
        },
        plain("offpolicy-ac"),
        seeds=1,
        fresh_episodes=20,
    ),
    "pendulum": Study({"Pendulum-v1": "--env=Pendulum-v1 --max-seconds=8"}, plain("dpg")),
    "box": Study(
        {
            "Pendulum-v1": "--env=Pendulum-v1 --preset=vector --max-seconds=8",
            "LunarLanderContinuous-v3": "--env=LunarLanderContinuous-v3 --max-seconds=30",
            "Hopper-v5": "--env=Hopper-v5 --max-seconds=30",
        },
        plain("dpg", "sac"),
        seeds=2,
        fresh_episodes=20,
    ),
    # A win pays 10 and a loss -10, so 9.6 is 98% and 9 is 95%. Seeds deal the words in turn.
    "wordle": Study(
        {
            "100 words": f"{WORDLE} --set=env.kwargs.words=100 --target-return=9.6 "
            "--max-seconds=180",
            "1,000 words": f"{WORDLE} --set=env.kwargs.words=1000 --target-return=9 "
            "--max-seconds=2700",
        },
        plain("a3c"),
        fresh_episodes=1000,
    ),
    "wordle-full": Study(
        {"2,124 words": f"{WORDLE} --set=evaluation.episodes=2124 --max-episodes=1000000"},
        plain("a3c"),
        seeds=1,
        fresh_episodes=2124,
    ),
}
