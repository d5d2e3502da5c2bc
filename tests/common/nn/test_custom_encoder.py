import pytest
import torch
from gymnasium import spaces

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.nn.custom_encoder import unflatten
from support.agents import small
from support.parts import make_agent, train

FRONT = "network.custom=support.networks:Front"


def own_layers(agent):
    return next(module.own for module in agent.policy.modules() if hasattr(module, "own"))


def test_unflatten_gives_back_the_parts_of_a_nested_observation():
    inner = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary([2, 2])])
    space = spaces.Dict(z=spaces.Box(0, 9, (2, 3)), a=inner, seed=0)
    sample = space.sample()
    parts = unflatten(space, torch.tensor(spaces.flatten(space, sample))[None])
    assert parts["z"][0].tolist() == sample["z"].tolist()
    assert parts["a"][0][0].argmax() + 1 == sample["a"][0]
    assert parts["a"][1][0].tolist() == sample["a"][1].tolist()


@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"rlsvi"}))
def test_every_agent_trains_the_layers_but_not_those_that_are_frozen(name):
    agent = make_agent(*small(name, "Scripted"), FRONT)
    own = own_layers(agent)
    free, frozen = own.layers[0].weight.clone(), own.frozen.weight.clone()
    train(agent, 5, messages=1)
    assert not own.layers[0].weight.equal(free)
    assert own.frozen.weight.equal(frozen)


def test_it_sees_the_parts_by_name_and_drops_out_only_in_learning():
    agent = make_agent("support.awkward:Faulty", FRONT, "network.frames=2")
    frames = torch.ones(50, 2, 4)
    assert not agent.policy(frames).equal(agent.policy(frames))
    with torch.no_grad():
        assert agent.policy(frames).equal(agent.policy(frames))
    assert own_layers(agent).shapes == {"speed": (50, 2, 1), "gear": (50, 2, 3)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["network.custom=Front"], "takes module:Class"),
        (["network.custom=support.networks:Fron"], "Did you mean 'Front'"),
        (["network.custom=support.networks:Unflattened"], r"must return \[batch, features\]"),
        ([FRONT, "agent.name=rlsvi"], "has no network.custom"),
        (["agent.name=support.networks:Front"], "Unknown subclass of Agent"),
    ],
)
def test_a_class_that_does_not_fit_is_explained(settings, message):
    with pytest.raises(ConfigError, match=message):
        make_agent("Constant", *settings)


def test_an_actor_imports_no_network_on_the_word_of_redis(rig):
    rig.learner(FRONT)
    with pytest.raises(ConfigError, match=r"--import support\.networks$"):
        rig.send_one(rig.actor())
