import numpy as np
import pytest
import torch

from apex_mesh.common.protocol.weights import load_weights
from apex_mesh.common.rl.agent import Context
from apex_mesh.learner.cuda import Download
from support.parts import filled_replay, learn, make_agent, train

RLSVI = "agent.name=rlsvi", "network.hidden=[16]", "agent.members=4", "network.standardize=false"


def slow_member(ensemble, k, features):
    for number, (weight, bias) in enumerate(
        zip(ensemble.layers.weights, ensemble.layers.biases, strict=True)
    ):
        if number:
            features = torch.nn.LayerNorm(len(features))(features).relu()
        features = features @ weight[k] + bias[k, 0]
    return features


def slow_q(policy, k, observation, prior_scale):
    fitted, prior = (
        slow_member(e, k, torch.tensor(observation)) for e in (policy.fitted, policy.priors)
    )
    return fitted + prior_scale * prior


def test_each_member_sees_only_its_own_images():
    policy = make_agent(
        "Picture", *RLSVI, "network.convolutions=[[4, 6, 6]]", "network.frames=2"
    ).policy
    frames = torch.randint(256, (4, 3, 2, 36, 36, 3), dtype=torch.uint8)
    before = policy(frames)
    frames[2, 1] = 0
    assert (policy(frames) != before).any(2).nonzero().tolist() == [[2, 1]]


def test_each_member_fits_its_own_batch_noise_and_target_with_its_prior():
    settings = *RLSVI, "agent.prior_variance=9", "agent.noise_variance=4", "agent.gamma=0.5"
    agent = make_agent("Scripted", *settings, "replay.batch_size=8", "replay.alpha=0")
    sample = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    agent.target.fitted = make_agent("Scripted", *settings, seed=1).policy.fitted
    errors = []
    for i in range(32):
        row, k = {name: column[i] for name, column in sample.rows.items()}, i // 8
        later = 0 if row["terminal"][1] else slow_q(agent.target, k, row["obs"][1], 3).max()
        target = float(row["reward"][1] + 2 * sample.windows["noise"][i, k]) + 0.5 * later
        errors.append(
            abs(target - slow_q(agent.policy, k, row["obs"][0], 3)[row["action"][0]]).item()
        )
    np.testing.assert_allclose(learn(agent, sample, 1).priorities, errors, rtol=1e-4, atol=1e-4)


def test_noise_is_drawn_once_and_every_member_samples_the_whole_replay():
    replay, seen = filled_replay(make_agent("Scripted", *RLSVI, "replay.alpha=0"), 2), {}
    for _ in range(10):
        sample = replay.sample(0)
        for key, noise in zip(sample.keys, sample.windows["noise"].tolist(), strict=True):
            assert seen.setdefault(key, noise) == noise
    assert np.std(list(seen.values()), axis=0) == pytest.approx([1] * 4, abs=0.2)
    batches = [tuple(keys) for keys in sample.keys.reshape(4, -1)]
    assert len(set(batches)) == 4
    assert all(len(set(keys)) > 0.8 * len(seen) for keys in batches)


def test_targets_start_equal_priors_stay_frozen_and_all_members_are_saved():
    agent, frames = make_agent("Scripted", *RLSVI, "agent.prior_variance=4"), torch.rand(4, 5, 1, 3)
    priors, fitted = agent.policy.priors(frames), agent.policy.fitted(frames).detach()
    agent.start_learning()
    torch.testing.assert_close(agent.target(frames), fitted + 2 * priors)
    train(agent, 5)
    assert torch.equal(agent.policy.priors(frames), priors)
    assert (agent.policy.fitted(frames) != fitted).all()
    loaded = make_agent("Scripted", *RLSVI, "agent.prior_variance=4", seed=1).policy
    load_weights(loaded, Download(agent.policy.state_dict()).arrays())
    torch.testing.assert_close(loaded(frames), agent.policy.fitted(frames) + 2 * priors)


def test_priors_can_be_switched_off():
    policy, frames = (
        make_agent("Scripted", *RLSVI, "agent.prior_variance=0").policy,
        torch.rand(4, 5, 1, 3),
    )
    assert torch.equal(policy(frames), policy.fitted(frames))


def test_one_member_leads_each_episode_ties_are_random_and_evaluation_takes_the_mean():
    agent, rng = make_agent("Scripted", *RLSVI), np.random.default_rng(0)
    values = torch.tensor([[9.0, 0, 8], [0, 9, 8], [0, 9, 8], [1, 1, 0]])
    agent.policy.forward = lambda frames: values[:, None].expand(-1, 200, -1)
    step, state, context = (
        agent.task.blank_step(200),
        agent.initial_state(200),
        Context(rng, np.zeros(200)),
    )
    members = []
    for first in True, False, True:
        step["first"][:] = first
        action, state, _ = agent.act(step, state, context)
        members.append(state.member)
        assert [set(action[state.member == k]) for k in range(4)] == [{0}, {1}, {1}, {0, 1}]
    assert (members[0] == members[1]).all()
    assert (members[1] != members[2]).mean() > 0.5
    assert set(agent.act(step, state, Context(rng)).action) == {2}
