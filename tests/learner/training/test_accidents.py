import numpy as np
import pytest

from apex_mesh.learner.training.accidents import RARE, SHARED, regions


def fitted(chance, seed=0, steps=4000):
    """Three actions and eight readings. Returns each step's features and its region's rate."""
    rng = np.random.default_rng(seed)
    action, seen = rng.integers(3, size=steps), rng.uniform(-1, 1, (steps, 8))
    features = np.hstack([np.eye(3)[action], seen])
    losses = -200.0 * (rng.random(steps) < chance(action, seen.T))
    leaves = regions(features, losses, np.ones(steps), actions=3)
    inside = np.array([((r.low < features) & (features <= r.high)).all(1) for r in leaves])
    assert (inside.sum(0) == 1).all()
    assert [r.mean_loss for r in leaves] @ inside.sum(1) == pytest.approx(losses.sum())
    return action, seen.T, [r.rate for r in leaves] @ inside


def test_a_risk_that_no_reading_foretells_is_the_same_for_every_step_of_its_action():
    even = 0
    for seed in range(30):
        action, _, rate = fitted(lambda action, _: 0.02 * (action == 1), seed)
        assert not rate[action != 1].any()
        even += np.ptp(rate[action == 1]) == 0
    assert even >= 29


def test_a_risk_that_a_reading_foretells_is_charged_there_alone():
    action, seen, rate = fitted(lambda action, seen: 0.06 * (action == 2) * (seen[3] > 0))
    assert not rate[seen[3] < -0.1].any()
    assert rate[(action == 2) & (seen[3] > 0.1)] == pytest.approx(0.06, abs=0.02)


def test_a_certain_fine_is_left_alone_even_if_no_single_split_shows_it():
    *_, rate = fitted(lambda action, seen: (action == 0) != (seen[0] > 0))
    assert rate[rate >= RARE].sum() > 0.995 * rate.sum()


@pytest.mark.parametrize("continuous", [False, True], ids=["apex", "sac"])
def test_a_batch_charges_a_gamble_that_went_well_too(rig, continuous):
    kwargs = f"env.kwargs={{name='Insured', continuous={str(continuous).lower()}}}"
    settings = kwargs, "replay.warmup=6000", "replay.batch_size=2000", "replay.alpha=0"
    settings += "agent.name=sac" if continuous else "agent.epsilon=1", "agent.reward_scale=1"
    learner, actor = rig.learner(*settings, env="support.hazards:make"), rig.actor()
    rig.train(learner, actor, until=lambda: learner.counters.updates)
    rig.train(learner, actor, until=learner.intake.store.can_sample)
    batch = learner.trainer.loader.take().batch
    rewards = batch["reward"][:, 0].numpy() * learner.counters.reward_unit
    gambled = (batch["continuous"] > 0.5 if continuous else batch["action"] == 2)[:, 0].numpy()
    safe = (batch["continuous"] < 0.3 if continuous else batch["action"] < 2)[:, 0].numpy()
    assert np.median(rewards[gambled]) == pytest.approx(1.5 - SHARED * 4, abs=1.6)
    assert set(rewards[safe].round(3)) == {0, 1}
