"""`apex report` in a real browser, and `apex eval`'s table and trace."""

import csv
import json

import pytest
from click.testing import CliRunner

from apex_mesh import evaluate
from apex_mesh.cli.__main__ import main
from apex_mesh.cli.report.verdict import verdict_on
from apex_mesh.cli.score_table import describe
from support.browser import open_page

HOSTILE, IDLE = '=1+1<img src="http://localhost:1/">', "--controller=support.limited:idle"
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"


@pytest.fixture
def run(rig):
    """Its policy runs flat out, and so breaks its bound."""
    settings = f"env.kwargs.key='{HOSTILE}'", f"run.constraints=['{HOSTILE}.mean<=0.3']"
    learner = rig.learner(*settings, "env.kwargs.length=6", env="support.limited:Throttle")
    list(learner.agent.policy.parameters())[-1].data[1] = 100
    learner.counters.updates = 1
    learner.save()
    return rig.folder / "run"


def apex(*words):
    answer = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert answer.exit_code == 0, answer.output
    return answer.stdout


def test_it_shows_the_figures_of_eval_as_text_and_loads_nothing(run):
    said = apex("report", run, IDLE, f"--output={run / 'report.html'}")
    score, requests = json.loads(apex("eval", run, IDLE, "--json")), []
    with open_page("about:blank") as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (run / "report.html").as_uri())
        rows = {row[0]: row[1:] for row in page.eval_on_selector_all("#numbers tr", CELLS)}
        bound = page.eval_on_selector_all("#constraints tr", CELLS)[1]
        verdict, titles = (
            page.inner_text("#verdict"),
            page.locator("text.title").all_text_contents(),
        )
        assert page.pdf(format="A4").count(b"/Type /Page\n") in (1, 2)
    assert requests == [address]
    assert verdict.startswith(f"This policy breaks {HOSTILE}.mean<=0.3, at 1.")
    assert verdict in said
    for name in "return", "sales, sum":
        ours, theirs, _, interval = rows[name]
        shown = [float(number) for number in (ours, theirs, *interval.split(" to "))]
        assert shown == pytest.approx(
            [score["mean_return"], 0, *score["difference_interval"]], 1e-4
        )
    assert bound == [f"{HOSTILE}.mean<=0.3", "1", "1 to 1", "is broken", "0", "holds"]
    assert titles[:4] == ["price", "throttle"] * 2


@pytest.mark.parametrize(
    ("changes", "mood", "words"),
    [
        ({}, "good", "is better than the controller"),
        ({"difference": -2, "difference_interval": [-3, -1]}, "bad", "is worse than"),
        ({"difference_interval": [-1, 9]}, "open", "no difference"),
        ({"difference_interval": None}, "open", "one episode is no proof"),
        ({"failures": 1}, "bad", "fails more often"),
        ({"baseline": True}, "bad", "No policy has beaten the controller"),
        ({"cut_at": 3}, "good", "first 3 steps"),
        (
            {
                "constraints": [
                    {"constraint": "a.sum<=1", "value": 0.9, "interval": [0, 2], "holds": False}
                ]
            },
            "open",
            "do not prove that it meets a.sum<=1",
        ),
    ],
)
def test_its_verdict_claims_only_what_the_intervals_bear(changes, mood, words):
    score = {"seed": 0, "episodes": 9, "mean_return": 5, "interval": [4, 6], "mean_steps": 3}
    score |= {"return_per_step": 1, "cut_at": None, "failures": 0, "success_rate": None, "info": {}}
    lead = {"controller_score": score, "difference": 2, "difference_interval": [1, 3]}
    found = verdict_on(score | lead | {"baseline": False} | changes)
    assert (found[0], words in found[1]) == (mood, True)


def test_a_feasible_policy_wins_against_a_controller_that_breaks_a_bound(run):
    score = evaluate(run, 5, controller="support.limited:idle")
    swapped = score | score["controller_score"] | {"controller_score": score, "difference": -3}
    mood, text = verdict_on(swapped | {"difference_interval": [-4, -2]})
    assert (mood, "the controller breaks" in text, "scores less" in text) == ("good", True, True)


def test_a_trace_has_every_step_and_no_formula(run):
    path, rule = run / "steps.csv", "support.limited:at_the_peak"
    score = evaluate(run, 3, controller=rule, trace=path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not [name for name in rows[0] if name[0] in "=+-@"]
    for player, returns in ("policy", "returns"), ("controller", "controller_returns"):
        own = [row for row in rows if row["player"] == player]
        totals = [sum(float(r["reward"]) for r in own if r["seed"] == str(n)) for n in range(3)]
        assert (len(own), totals) == (18, pytest.approx(score[returns]))
    for row in rows:
        price, throttle = float(row["observation: price"]), float(row["action: throttle"])
        assert float(row["info: sales"]) == pytest.approx(price * throttle)
    assert describe(score).count("sales") == 1
    paired = score["info_differences"]["sales"]["sum"]
    assert paired["interval"] == pytest.approx(score["difference_interval"], rel=1e-5)
