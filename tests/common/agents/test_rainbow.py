import numpy as np
import pytest
import torch

from apex_mesh.common.agents.rainbow import NoisyLinear
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.weights import load_weights
from apex_mesh.common.rl.agent import Context
from apex_mesh.learner.cuda import Download
from apex_mesh.learner.training.updater import Updater
from support.oracles import slow_projection
from support.parts import DEVICES, filled_replay, in_buffer, learn, make_agent

RAINBOW = "agent.name=rainbow", "network.hidden=[16]", "replay.batch_size=32"


def test_an_update_equals_a_slow_transcription_of_the_paper():
    settings = (
        *RAINBOW,
        "agent.noise=0",
        "agent.gamma=0.5",
        "agent.atoms=11",
        "agent.reward_scale=0.3",
    )
    agent = make_agent("Scripted", *settings)
    sample, support = filled_replay(agent, 1).sample(0), np.linspace(-10, 10, 11)
    agent.start_learning()
    agent.target = make_agent("Scripted", *settings, seed=1).policy

    def chances(network, observation):
        return network(torch.tensor(observation)[None, None])[0].softmax(1).detach().numpy()

    expected = []
    for i in range(32):
        row, total, m = {name: column[i] for name, column in sample.rows.items()}, 0.0, 0
        while m < 3 and not row["last"][m]:
            total, m = total + 0.5**m * 0.3 * row["reward"][m + 1], m + 1
        best = (chances(agent.policy, row["obs"][m]) @ support).argmax()
        shifted = total + (not row["terminal"][m]) * 0.5**m * support
        target = slow_projection(shifted, chances(agent.target, row["obs"][m])[best], -10, 10)
        expected.append(-target @ np.log(chances(agent.policy, row["obs"][0])[row["action"][0]]))
    assert sample.rows["terminal"].any()
    np.testing.assert_allclose(learn(agent, sample, 1).priorities, expected, rtol=1e-5)


def test_a_noisy_layer_equals_factorised_noise_on_its_weights():
    layer, inputs = NoisyLinear(4, 3, noise=0.5), torch.randn(2, 4)
    assert layer.weight_noise.unique().tolist() == [0.25]
    torch.manual_seed(0)
    found = layer(inputs)
    torch.manual_seed(0)
    for row, normal, output in zip(inputs, torch.randn(2, 7), found, strict=True):
        into, out = (normal.sign() * normal.abs().sqrt()).split([4, 3])
        weight = layer.weight + layer.weight_noise * torch.outer(out, into)
        torch.testing.assert_close(output, weight @ row + layer.bias + layer.bias_noise * out)


def test_noise_varies_by_step_and_env_after_any_load_and_is_off_in_evaluation():
    agent = make_agent("Constant", *RAINBOW, "agent.noise=5")
    weights, step = Download(agent.policy.state_dict()).arrays(), agent.task.blank_step(64)

    def actions(exploration):
        load_weights(agent.policy, weights)
        return tuple(agent.act(step, agent.initial_state(64), Context(None, exploration)).action)

    assert len(set(actions(None) + actions(None))) == 1
    first, second = actions(np.zeros(64)), actions(np.zeros(64))
    assert first != second
    assert set(first) == {0, 1}


@pytest.mark.parametrize("device", DEVICES)
def test_each_update_draws_new_noise(device):
    frozen = "optimizer.learning_rate=1e-30", "network.standardize=false", "agent.noise=1"
    agent = make_agent("Scripted", *RAINBOW, *frozen)
    sample = filled_replay(agent, 1).sample(0)
    agent.to(device).start_learning()
    updater, buffer = Updater(agent), in_buffer(agent, sample)
    for number in range(10):
        updater.start(buffer, number)
    assert len({outcome.metrics["loss"] for outcome in updater.outcomes(leave=0)}) == 10


def test_a_support_upside_down_is_refused():
    with pytest.raises(ConfigError, match="value_min"):
        make_agent("Constant", *RAINBOW, "agent.value_min=10")
