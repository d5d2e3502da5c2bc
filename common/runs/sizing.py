"""Sizes a run to its env and its machine: copies, segments, warm-up and evaluation."""

from math import ceil
from typing import TYPE_CHECKING, Any

from apex_mesh.common.base.machine import cores, free_bytes
from apex_mesh.common.base.options import MOST_ENVS
from apex_mesh.common.base.settings import Config, RunSettings
from apex_mesh.common.base.tables import Tables

if TYPE_CHECKING:  # the launcher reads `local_actors`, and has no use for Gymnasium
    from apex_mesh.common.protocol.layout import Layout
    from apex_mesh.common.workers.measuring import EnvProfile

STEP_OVERHEAD, WORKER_BYTES = 5e-4, 20 * 10**6
"""What a worker and its actor add to the env: CPU seconds for each step, and memory."""
USUAL_COPIES, START_SECONDS = 32, 10.0
"""More copies would share a limited number of steps too thinly. Without a limit, there are as many
more as start in this time, and leave the learner a core."""
SEGMENT_SECONDS, WARMUP_SECONDS, EVALUATION_SECONDS = 0.25, 1.0, 60.0
EVALUATION_SHARE, FEWEST_EPISODES = 0.1, 5
LEAST_RATIO_SHARE = 1 / 16
COPIES_PER_ACTOR, CORES_PER_ACTOR = 64, 4
LEISURELY_SPEED = 25
"""At fewer env steps a second, a CPU has time for several updates of a larger network in each."""


def local_actors(run: RunSettings, isolate: bool | None) -> int:
    """How many `apex train` starts. With workers, one network serves many copies."""
    of_workers = min((run.envs or 0) // COPIES_PER_ACTOR, cores() // CORES_PER_ACTOR)
    usual = of_workers if isolate else min(4, cores() - 1, (run.envs or MOST_ENVS) // 2)
    return run.actors or max(1, usual)


def fit_copies(config: Config[Any], most: int) -> Tables:
    """The settings under which an actor makes `most` copies, evaluation included."""
    if config.env.isolate or most == 1:  # only a worker's copy can be lent to an evaluation
        return {"env": {"isolate": True}, "actor": {"envs": most}}
    evaluating = min(config.evaluation.envs, config.evaluation.episodes, max(1, most // 4))
    return {"actor": {"envs": most - evaluating}, "evaluation": {"envs": evaluating}}


def scoring_copies(config: Config[Any], training_copies: int) -> int:
    """The most episodes that an actor scores at once, in borrowed copies or in further ones."""
    return training_copies if config.env.isolate else config.evaluation.envs


def copies_per_actor(config: Config[Any]) -> int:
    return config.actor.envs + scoring_copies(config, 0)


def useful_copies(
    profile: "EnvProfile", free_cores: float, counts_steps: bool, actors: int = 1
) -> int:
    """Copies that compute are bounded by the cores, and those that wait by memory, which so many
    `actors` share.
    """
    on_a_core = profile.seconds / _cpu_seconds(profile)
    by_cores = max(2, ceil(free_cores * on_a_core))
    more = min((free_cores - 1) * on_a_core, START_SECONDS * free_cores / profile.start_seconds)
    by_memory = free_bytes() // (2 * actors) // (profile.nbytes + WORKER_BYTES)
    return max(
        1, int(min(by_cores, by_memory, max(USUAL_COPIES, free_cores, more * (not counts_steps))))
    )


def steps_per_second(config: Config[Any], profile: "EnvProfile", copies: int) -> float:
    side_by_side = copies if config.env.isolate else 1
    return min(side_by_side / profile.seconds, cores() / _cpu_seconds(profile))


def pace_settings(
    config: Config[Any], layout: "Layout", profile: "EnvProfile", copies: int
) -> Tables:
    """For a slow env. None of them exceeds the value that `config` has for a fast one."""
    speed = steps_per_second(config, profile, copies)
    episodes = EVALUATION_SHARE * speed * EVALUATION_SECONDS / profile.episode_steps
    episodes = min(config.evaluation.episodes, max(FEWEST_EPISODES, int(episodes)))
    share = min(config.evaluation.share, 1 if config.run.constraints else EVALUATION_SHARE)
    tables: Tables = {"evaluation": {"episodes": episodes, "envs": episodes, "share": share}}
    if not layout.has_replay:  # there a segment is the horizon of the returns
        return tables
    window, warmup = layout.window, config.replay.warmup
    steps = SEGMENT_SECONDS * speed / copies
    if layout.segment_bytes > 1000 * layout.segment_rows:  # rows that segments share cost memory
        steps = max(steps, window.length)
    return tables | {
        "actor": {"segment": min(config.actor.segment, max(1, round(steps / window.stride)))},
        "replay": {
            "warmup": min(warmup, max(warmup // 5, round(WARMUP_SECONDS * speed), 1)),
            "min_samples_per_insert": LEAST_RATIO_SHARE * config.replay.samples_per_insert,
        },
    }


def share_round(config: Config[Any], layout: "Layout", actors: int) -> Tables:
    """Keeps one segment of every env within a round, so that more actors add no policy lag."""
    if layout.rounds is None:
        return {}
    envs = max(1, layout.rounds.windows // (actors * layout.segment))
    return {"actor": {"envs": min(config.actor.envs, envs)}}


def _cpu_seconds(profile: "EnvProfile") -> float:
    return profile.seconds * profile.cpu_share + STEP_OVERHEAD
