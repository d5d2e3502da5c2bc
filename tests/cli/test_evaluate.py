import json

from click.testing import CliRunner

from apex_mesh.cli.__main__ import main


def test_it_reports_steps_and_success_and_takes_other_settings(rig):
    rig.learner("env.kwargs.succeeds=true", env="Constant").steward.save()

    def evaluate(*options):
        return CliRunner().invoke(main, ["eval", str(rig.folder / "run"), *options]).output

    assert "5 steps each, 100.0% successful" in evaluate()
    other = "--set=env.kwargs.length=3", "--set=env.kwargs.succeeds=false"
    score = json.loads(evaluate(*other, "--json"))
    assert (score["mean_return"], score["mean_steps"], score["success_rate"]) == (3, 3, 0)
    assert "does not fit" in evaluate("--set=network.hidden=[3]")
