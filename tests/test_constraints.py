"""Bounds on numbers in `info`: what they cost, what is saved, and where they are shown."""

import numpy as np
import pytest
from rich.console import Console

from apex_mesh import evaluate, load_policy
from apex_mesh.cli import status as status_command
from apex_mesh.cli.compare.groups import describe, group_runs
from apex_mesh.cli.dashboard.panes import plots_for
from apex_mesh.cli.progress import progress_display
from apex_mesh.cli.studies.trials import Record, Trial
from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.episodes.feasibility import compliance
from apex_mesh.common.protocol.messages import Episode, Experience, History
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.rl.rewards import RewardSizes
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.multipliers import Multipliers
from apex_mesh.learner.reporting.announcements import describe_scores
from support.commands import read_summary
from support.limited import Throttle
from support.oracles import plain_returns
from support.rig import run_with_actor, take_in
from support.simulated import Simulated

THROTTLE, WEAR = "support.limited:Throttle", "run.constraints=['wear.mean<=0.3']"


def test_a_constraint_is_read_as_people_type_it():
    assert Constraint.parse(" zone 1.t.last >= -2e1 ") == ("zone 1.t", "last", -1, -20)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *(
            (f"run.constraints=['{text}']", 'as in "violated.mean<=0.01"')
            for text in ("wear<=1", "wear.max<=1", "wear.sum<1", "wear.sum<=1%", "wear.sum<=nan")
        ),
        ("run.constraints=['tear.sum<=1']", "no number 'tear'. Its numbers are: 'sales', 'wear'"),
        ("agent.name=dqn", "dqn takes no constraints"),
        ("run.demonstrations=logs", "does not go with Minari --demonstrations"),
    ],
)
def test_one_that_could_not_work_is_refused_in_a_line(rig, setting, message):
    with pytest.raises(ConfigError, match=message) as error:
        rig.learner(WEAR, setting, env=THROTTLE)
    assert "\n" not in error.value.message


def test_a_steps_costs_add_up_to_each_statistic(rig):
    texts = ["wear.sum<=9", "wear.mean>=0.25", "sales.last<=1"]
    rig.learner(f"run.constraints={texts}", "env.kwargs.length=4", env=THROTTLE)
    rig.send_one(rig.actor())
    message = Experience.decode(rig.broker.pop(1, 1)[0])
    costs, wear = message.rows["costs"][0, :5], message.rows["action"][0, :4].sum()
    expected = [wear, 4 * 0.25 - wear, message.rows["reward"][0, 4]]
    # The last is a sum of four differences in float32, so its error does not shrink with it.
    assert costs.sum(0) == pytest.approx(expected, abs=4 * 2.0**-23)


def having(*wears, total=0.0):
    return [
        Episode(seed=n, total=total, steps=1, info_totals={"wear": (w, 1, w)})
        for n, w in enumerate(wears)
    ]


@pytest.mark.parametrize(
    ("wears", "outcome"),
    [
        ([0.1, 0.11, 0.12], "holds"),
        ([0.3, 0.3], "holds"),
        ([0.1, 0.4], "is met, but not proven"),
        ([0.1], "is met, but not proven"),
        ([0.31, 0.39], "seems broken"),
        ([0.35, 0.36, 0.37], "is broken"),
    ],
)
def test_it_holds_only_if_its_whole_interval_does(wears, outcome):
    found = compliance("wear.mean<=0.3", having(*wears))
    assert (found.outcome, found.holds) == (outcome, outcome == "holds")


@pytest.mark.parametrize(
    ("changes", "statistic", "holds"),
    [
        ({"ending": "cut"}, "sum", False),
        ({"ending": "cut"}, "mean", True),
        ({"ending": "failed"}, "sum", True),
        ({"ending": "failed", "reproduced": True}, "mean", False),
    ],
)
def test_a_part_of_an_episode_or_a_broken_simulator_is_no_proof(changes, statistic, holds):
    first, *others = having(0.1, 0.1, 0.1)
    episodes = [first.model_copy(update=changes), *others]
    assert compliance(f"wear.{statistic}<=0.3", episodes).holds == holds


def test_one_huge_cost_is_narrowed_as_a_reward_is():
    sizes, costs = RewardSizes(narrows=True, costs=1), np.ones((1, 50, 1), np.float32)
    costs[0, 7] = 1e6
    sizes.add(rows := {"reward": np.ones((1, 50)), "costs": costs, "last": costs[..., 0] < 0}, 50)
    assert sizes.for_learning(rows, 1, [1, -2])["reward"].min() == pytest.approx(1 - 2 * 30)


def simulated(players, *settings, **options):
    def draw(updates, seeds):
        total, wear = players[updates]
        return [{"total": total, "info_totals": {"wear": (wear, 1, wear)}}] * len(seeds)

    return Simulated(draw, WEAR, *settings, **options)


def test_the_best_feasible_policy_is_saved_and_until_then_the_closest():
    players = {1: (9, 0.9), 2: (5, 0.4), 3: (8, 0.5), 4: (1, 0.1), 5: (7, 0.31), 6: (2, 0.29)}
    run = simulated(players, "stop.target_return=3")
    assert [run.compare(updates).weights.updates for updates in players] == [1, 2, 2, 4, 4, 6]
    assert (run.selection.holds, run.selection.reached_target) == (True, False)


@pytest.mark.parametrize(("its_wear", "our", "saved"), [(0.5, (1, 0.2), 1), (0.2, (9, 0.5), None)])
def test_between_a_policy_and_the_controller_feasibility_comes_first(its_wear, our, saved):
    run = simulated({None: (5, its_wear), 1: our}, "run.controller=a:b", baseline=True)
    assert getattr(run.conclude(1).weights, "updates", None) == saved


@pytest.mark.parametrize("settings", [["run.controller=a:b"], []])
def test_weights_that_passed_by_luck_give_way_to_earlier_ones_with_room_to_spare(settings):
    players = {None: (1, 0.1), 1: (5, 0.2), 2: (7, 0.29), 3: (9, 0.4)}

    def draw(updates, seeds):
        total, wear = players[updates]
        wears = (wear + (-1) ** seed * 0.015 for seed in seeds)
        return [{"total": total, "info_totals": {"wear": (own, 1, own)}} for own in wears]

    run = Simulated(draw, WEAR, *settings, baseline=bool(settings))
    assert [run.compare(updates).weights.updates for updates in (1, 2)] == [1, 2]
    players[2] = 7, 0.31
    result = run.conclude(3)
    assert (result.weights.updates, result.scores["best"].feasible) == (1, True)


def test_one_unlucky_round_does_not_leave_the_controller_in_place_for_good():
    run = simulated(
        players := {None: (1, 0.1), 1: (5, 0.2), 2: (9, 0.4)}, "run.controller=a:b", baseline=True
    )
    run.compare(1)
    players[1] = 5, 0.31
    assert run.compare(2).weights is None
    players[1] = 5, 0.2
    assert run.conclude(2).weights.updates == 1


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_price_settles_where_a_lagging_policy_just_meets_the_bound(scale):
    rng, counters, followed = np.random.default_rng(0), Counters(), 0.2
    prices = Multipliers([f"wear.mean<={0.3 * scale}"], counters, {})
    for _ in range(300):
        counters.env_steps, counters.updates = counters.env_steps + 50, counters.updates + 50
        on = (offers := rng.random((1, 50))) > followed
        rows = {"reward": offers * on, "costs": scale * (on[..., None] - 0.3), "first": on & False}
        totals = [{"wear": (scale * on.sum(), 50, 0)}]
        prices.add(rows, Experience.model_construct(info_totals=totals))
        price = -scale * counters.reward_weights[1] / counters.reward_weights[0]
        followed += 0.1 * (price - followed)
    assert followed == pytest.approx(0.7, abs=0.04)


def test_a_price_waits_for_the_first_cost_and_rises_faster_far_beyond_the_bound():
    def multiplier(*rates):
        prices = Multipliers(["low.mean<=0.01"], counters := Counters(), {})
        for rate in rates:
            counters.env_steps, counters.updates = counters.env_steps + 100, counters.updates + 100
            low = np.arange(100)[None] < 100 * rate
            first = np.arange(100)[None] == 99
            rows = {"reward": np.arange(100)[None] % 2, "first": first}
            rows["costs"] = ((low - 0.01) * ~first)[..., None]
            prices.add(rows, Experience.model_construct(info_totals=[{"low": (low.sum(), 100, 0)}]))
        return (counters.reward_weights[0] ** -2 - 1) ** 0.5

    assert multiplier(*[0] * 50) == pytest.approx(1)
    assert multiplier(*[1] * 10) > 2
    assert multiplier(*[0.3] * 10) > 2 * multiplier(*[0.02] * 10) > 2


def test_a_resume_keeps_the_prices(rig):
    first, actor = rig.learner(WEAR, "env.kwargs.length=5", env=THROTTLE), rig.actor()
    rig.train(first, actor, until=lambda: first.counters.updates > 30)
    take_in(first)
    first.save()
    second = rig.learner(env=THROTTLE, opened=False)
    np.testing.assert_equal(second.intake.multipliers.state(), first.intake.multipliers.state())
    assert second.counters.reward_weights[1] < 0
    with pytest.raises(ConfigError, match=r"run\.constraints"):
        rig.learner("run.constraints=['wear.mean<=0.5']", env=THROTTLE, opened=False)


def test_one_that_no_policy_meets_is_named_wherever_the_run_is_shown(rig):
    settings = "run.constraints=['sales.sum>=0', 'wear.mean>=2']", "env.kwargs.length=5"
    settings += "stop.max_updates=20", "evaluation.every=10"
    status = run_with_actor(rig, rig.learner(*settings, env=THROTTLE, opened=False))
    broken, folder = status.constraints[1], RunFolder(rig.folder / "run")
    assert (broken.holds, status.feasible) == (False, False)
    assert "came closest" in " ".join(describe_scores(status))
    for shown in progress_display(status), status_command.describe(status, "run"):
        with (console := Console(width=200)).capture() as text:
            console.print(shown)
        assert str(broken) in text.get()
    assert "holds in 0 of 1" in describe(group_runs([folder])).split("wear.mean>=2")[1]
    series = {name: np.array([value]) for name, value in status.figures().items()}
    assert "wear.mean>=2" in [p.title for p in plots_for(History(env="", agent="", series=series))]
    best = status.scores["best"]
    assert evaluate(folder.path, best.episodes, best.seed)["constraints"][1] == broken.model_dump()


def test_a_sweep_ranks_feasible_trials_first():
    trials = [Trial(number=n, values={}, merit=(0, n), feasible=n < 2) for n in range(3)]
    assert [t.number for t in Record(settings={}, space={}, trials=trials).ranked()] == [2, 0, 1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("agent", "dial", "steps", "scale"),
    [("apex", False, 30_000, 1e-3), ("sac", True, 8000, 1e3), ("ppo", True, 100_000, 1)],
)
def test_with_no_weights_it_ends_feasible_and_near_the_optimum(commands, agent, dial, steps, scale):
    options = f"--env={THROTTLE}", f"--agent={agent}", f"--max-steps={steps}", "--run-dir=run"
    own = f"--set=env.kwargs={{dial={str(dial).lower()}, scale={scale}}}"
    commands.run("apex", "train", *options, own, f"--constraint=wear.mean<={0.3 * scale}")
    assert read_summary(commands.folder / "run")["constraints"][0]["value"] <= 0.3 * scale
    returns = plain_returns(load_policy(commands.folder / "run"), range(300))
    assert np.mean(returns) > 0.85 * Throttle(dial).optimum
