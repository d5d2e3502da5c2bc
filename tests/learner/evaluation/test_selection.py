import numpy as np
import pytest

from apex_mesh.common.episodes.statistics import TEST_SEED
from support.simulated import Simulated, weights


def weather(seeds):
    """It is the same for every player of a seed, and much larger than their differences."""
    return np.array([100 * np.sin(seed) for seed in seeds])


def scoring(**levels):
    return lambda updates, seeds: weather(seeds) + levels[f"at_{updates}"]


def test_steadily_improving_weights_are_saved_however_noisy_the_scores():
    rng, early = np.random.default_rng(0), 0
    for _ in range(200):
        run = Simulated(lambda n, seeds: rng.normal(n / 10, 3, len(seeds)), "evaluation.episodes=5")
        for updates in range(1, 20):
            run.compare(updates)
        early += run.conclude(20).weights.updates <= 10
    assert early < 4


def test_the_incumbent_stays_only_if_it_wins_on_the_same_seeds():
    run = Simulated(scoring(at_1=5, at_2=4, at_3=5.5))
    assert [run.compare(updates).weights.updates for updates in (1, 2, 3)] == [1, 1, 3]
    first, newest, incumbent, *_ = (request.seeds for request in run.requests)
    assert first != newest == incumbent


def test_a_slow_decline_is_caught_though_no_single_step_of_it_shows():
    rng = np.random.default_rng(0)
    run = Simulated(lambda n, seeds: rng.normal(-0.15 * n, 1, len(seeds)))
    for updates in range(1, 30):
        run.compare(updates)
    assert run.conclude(30).weights.updates < 15


@pytest.mark.parametrize(("training", "saved"), [([600, *[170] * 10], 1), ([170, 600, 170], 2)])
def test_with_no_time_to_compare_scored_weights_stay_unless_training_beats_them(training, saved):
    run = Simulated(lambda n, seeds: [{1: 500, 2: 170}[n]] * len(seeds))
    run.compare(1)
    run.training += training
    assert run.conclude(2, seconds=1).weights.updates == saved


@pytest.mark.parametrize("gambler_is", [1, 2])
def test_a_rare_large_loss_fools_nobody_once_training_has_seen_one(gambler_is):
    def draw(updates, seeds):
        gamble = 10.4 - 200 * (rng.random(len(seeds)) < 0.016)
        return gamble if updates == gambler_is else np.full(len(seeds), 10.0)

    rng = np.random.default_rng(0)
    for _ in range(10):
        (run := Simulated(draw, loss=200)).compare(1)
        assert run.conclude(2, spare=50).scores["best"].mean_return == 10


@pytest.mark.parametrize(("loss", "count"), [(0, 20), (200, 400), (1e6, 1000)])
def test_the_last_score_has_enough_episodes_to_show_a_loss_that_training_met(loss, count):
    (run := Simulated(lambda _, seeds: [10] * len(seeds), loss=loss)).compare(1)
    assert run.conclude(2, spare=50).scores["best"].episodes == count


def test_a_gambler_that_was_lucky_once_does_not_become_the_incumbent():
    run = Simulated(lambda n, seeds: [10 + (n == 2)] * len(seeds), loss=200)
    assert [run.compare(updates).weights.updates for updates in (1, 2)] == [1, 2]
    assert run.selection.incumbent.updates == 1


def test_breaking_the_simulator_loses_to_a_lower_return():
    crash = {"total": 50, "ending": "failed", "reproduced": True}
    run = Simulated(lambda n, seeds: [20 if n == 1 else [60, crash][seed % 2] for seed in seeds])
    run.compare(1)
    result = run.compare(2)
    assert (result.weights.updates, result.scores["eval"].failures) == (1, 10)


def test_a_small_lead_over_the_beginnings_of_episodes_counts_for_nothing():
    levels = {1: 1000, 2: 980, 3: 500}
    run = Simulated(lambda n, seeds: [{"total": levels[n], "ending": "cut"}] * len(seeds))
    run.plan = run.plan._replace(cut_at=100)
    assert [run.compare(updates).weights.updates for updates in levels] == [1, 2, 1]


def test_every_score_of_a_result_is_from_the_same_episodes():
    run = Simulated(scoring(at_1=5, at_2=2, at_3=1, at_None=3), "run.controller=a:b")
    run.compare(1)
    for result in run.compare(2), run.conclude(3):
        assert len({(score.seed, score.episodes) for score in result.scores.values()}) == 1
        assert (result.difference, *result.difference_interval) == pytest.approx((2, 2, 2))
    assert (result.source, result.scores["final"].seed) == ("evaluation", TEST_SEED)


@pytest.mark.parametrize(
    ("target", "loss", "draw"),
    [
        (1, 1, lambda rng, count: 1.0 * (rng.random(count) < 0.95)),
        (1, 0, lambda rng, count: 1.0 * (rng.random(count) < 0.95)),
        (100, 60, lambda rng, count: rng.normal(95, 20, count)),
        (-100, 400, lambda rng, count: -85 - 400.0 * (rng.random(count) < 0.05)),
    ],
)
def test_a_policy_that_is_a_twentieth_short_rarely_ever_passes(target, loss, draw):
    rng, passes = np.random.default_rng(0), 0
    settings = f"stop.target_return={target}", "evaluation.episodes=5"
    for _ in range(200):
        run = Simulated(lambda _, seeds: draw(rng, len(seeds)), *settings, loss=loss)
        for _ in range(15):
            run.compare(1)
        passes += run.selection.reached_target
    assert passes < 10


@pytest.mark.parametrize(("target", "pay", "most"), [(475, 500, 40), (1, 1, 100), (0, 0, 100)])
def test_a_policy_that_meets_its_target_passes_soon_on_fresh_episodes(target, pay, most):
    run = Simulated(lambda _, seeds: [pay] * len(seeds), f"stop.target_return={target}")
    best = run.compare(1).scores["best"]
    assert (run.selection.reached_target, best.episodes <= most) == (True, True)
    assert best.seed != run.requests[0].seeds.start


def test_a_failed_episode_is_no_way_to_meet_a_target_of_costs():
    crash = {"total": -1, "ending": "failed"}
    run = Simulated(lambda _, seeds: [crash] * len(seeds), "stop.target_return=-10")
    run.compare(1)
    assert not run.selection.reached_target


def guarded(draw, *settings):
    return Simulated(draw, *settings, baseline=True)


@pytest.mark.parametrize("settings", [[], ["run.controller=a:b"]], ids=["constant", "controller"])
def test_the_baseline_stays_until_weights_beat_it_on_the_same_episodes(settings):
    run = guarded(scoring(at_None=3, at_1=1, at_2=3, at_3=4), *settings)
    assert [run.compare(updates).weights for updates in (1, 2)] == [None, None]
    assert (run.compare(3).weights.updates, run.selection.unbeaten) == (3, False)


def test_the_weights_that_meet_the_baseline_are_those_of_after_its_episodes():
    run = guarded(scoring(at_None=3, at_1=4))
    result = run.play(run.selection.compare(lambda: weights(len(run.requests)), run.plan))
    assert (result.weights.updates, len(run.requests), run.selection.comparisons) == (1, 2, 1)


def test_weights_that_are_worse_than_the_controller_are_hardly_ever_handed_over():
    rng, handed = np.random.default_rng(0), 0
    for _ in range(100):
        run = guarded(
            lambda n, seeds: rng.normal(-1 * bool(n), 3, len(seeds)), "run.controller=a:b"
        )
        for updates in range(1, 10):
            run.compare(updates)
        handed += run.conclude(10).weights is not None
    assert handed <= 2


@pytest.mark.parametrize(("lead", "least", "most"), [(1, 50, 250), (50, 10, 10)])
def test_the_last_score_has_enough_episodes_to_show_the_lead(lead, least, most):
    def draw(updates, seeds):
        return bool(updates) * (lead + np.linspace(-4, 4, len(seeds)))

    result = guarded(draw, "run.controller=a:b", "evaluation.episodes=10").conclude(1)
    assert (result.scores["best"].seed, result.difference_interval[0] > 0) == (TEST_SEED, True)
    assert least <= result.scores["best"].episodes <= most


@pytest.mark.parametrize(("lead", "saved"), [(1, True), (-1, False)])
def test_only_a_lead_over_the_baseline_gets_overtime_to_prove_itself(lead, saved):
    def draw(updates, seeds):
        return bool(updates) * (lead + np.linspace(-5, 5, len(seeds)))

    result = (run := guarded(draw)).conclude(1, seconds=0, overtime=100)
    assert (result.weights is not None, len(run.requests) > 2) == (saved, saved)


def test_a_controller_takes_its_place_back_and_a_target_is_no_way_past_it():
    levels = {None: 3, 1: 4, 2: 2}
    run = guarded(lambda n, seeds: [levels[n]] * len(seeds), "run.controller=a:b")
    assert [run.compare(updates).weights.updates for updates in (1, 2)] == [1, 1]
    levels[1] = 2.5
    assert run.conclude(2).weights is None
    run = guarded(lambda n, seeds: [levels[n]] * len(seeds), "stop.target_return=1")
    assert (run.compare(2).weights, run.selection.reached_target) == (None, True)


def test_the_beginnings_of_episodes_never_unseat_the_baseline():
    run = guarded(lambda n, seeds: [{"total": 10 * (n or 0), "ending": "cut"}] * len(seeds))
    run.plan = run.plan._replace(cut_at=100)
    assert run.compare(1).weights is None
