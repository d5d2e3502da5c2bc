"""Each agent at a size for tests."""

import pytest

from apex_mesh.common.agents import AGENTS, agent_class

VALUE_BASED = "agent.target_every=10", "agent.n_step=2"
SEQUENCES = "agent.memory=8", "agent.sequence=4", "agent.stride=2", "agent.burn_in=1"
SMALL = {
    "apex": VALUE_BASED,
    "dqn": VALUE_BASED,
    "rainbow": (*VALUE_BASED, "agent.value_min=0", "agent.value_max=20", "agent.atoms=41"),
    "r2d2": (*VALUE_BASED, *SEQUENCES),
    "rlsvi": (*VALUE_BASED, "agent.members=3", "agent.prior_variance=0.1"),
    "a3c": ("actor.segment=8", "learner.publish_every=1"),
    "offpolicy-ac": ("agent.n_step=2", "agent.n_value=3", "agent.n_policy=1"),
    "dhc": (*VALUE_BASED, *SEQUENCES),
    "sac": ("agent.n_step=2", "agent.critic_hidden=[16]", "agent.tau=0.3"),
    "dpg": (*VALUE_BASED, "agent.noise=[1, 0.5]"),
    "ppo": ("agent.rollout=32", "agent.epochs=2", "learner.publish_every=1", "actor.segment=8"),
}
TINY = "network.hidden=[16]", "replay.batch_size=16"
PIXELS = ("network.convolutions=[[4, 6, 6]]",)
WRAPPERS = {"Box": "Dial", "team": "Team"}
every_agent = pytest.mark.parametrize("name", AGENTS)


def small(name, env):
    """The settings of a small agent, and the env with the kind of actions that it handles."""
    wrapper = WRAPPERS.get(agent_class(name).handles)
    inner = [f"env.kwargs.inner={env}"] if wrapper else []
    return wrapper or env, f"agent.name={name}", *SMALL[name], *TINY, *inner
