import json

import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from apex_mesh.learner.saving.checkpoints import occupy
from support.parts import wait_until


def ask(rig, *options):
    where = f"--redis-url={rig.address.url}", f"--run={rig.address.run}"
    return CliRunner().invoke(main, ["status", *where, *options])


@pytest.mark.parametrize(
    ("slowness", "bottleneck", "advice"),
    [
        (["env.kwargs.sleep=0.02"], "actors", "more actors will help"),
        (["network.hidden=[512,512]", "replay.samples_per_insert=200"], "learner", "will not help"),
    ],
)
def test_the_verdict_names_the_slow_side(rig, commands, slowness, bottleneck, advice):
    def settled():
        answer = ask(rig, "--json")
        status = json.loads(answer.output) if answer.exit_code == 0 else {"actors": 0}
        return (
            status["actors"] == 2 and status["train_seconds"] > 4 and status["updates"] and status
        )

    where = {"APEX_REDIS_URL": rig.address.url, "APEX_RUN": rig.address.run}
    settings = ["replay.warmup=20", "actor.envs=2", "evaluation.every=100000", *slowness]
    arguments = [f"--set={setting}" for setting in settings]
    for _ in range(2):
        commands.start("apex-actor", "--import=support.envs", **where)
    commands.start("apex-learner", "--env=support.envs:Constant", *arguments, **where)
    status = wait_until(settled)
    assert status["bottleneck"] == bottleneck
    text = ask(rig).output
    assert advice in text
    assert all(actor["actor"] in text for actor in status["fleet"])


def test_a_run_that_nobody_has_started_is_an_error(rig):
    answer = ask(rig)
    assert answer.exit_code == 1
    assert f"run {rig.address.run!r}" in answer.output


def test_a_dead_learner_is_not_reported_as_running(rig):
    learner = rig.learner()
    wait_until(lambda: learner.step() or rig.broker.get("status"))
    rig.hold_lease()
    assert "no actors" in ask(rig).output
    learner.lease.release({})  # as when its lease lapses
    assert json.loads(ask(rig, "--json").output)["state"] == "failed"
    assert "Verdict" not in ask(rig).output


def test_a_run_folder_shows_its_run_live_dead_and_ended(rig):
    def shown(*options):
        return CliRunner().invoke(main, ["status", str(rig.folder / "run"), *options]).output

    assert "is not a run folder" in shown()
    learner, actor = rig.learner(env="support.scored:Metered"), rig.actor()
    with occupy(folder := learner.job.folder):
        assert "has not reported yet" in shown()
        rig.train(learner, actor, until=lambda: learner.counters.episodes)
        folder.live_status.unlink(missing_ok=True)
        wait_until(lambda: learner.step() or folder.live_status.exists())
        assert json.loads(shown("--json"))["state"] == "running"
        assert all(text in shown() for text in ("0 stale", "Policy lag", "step: sum 28, mean 4"))
    assert json.loads(shown("--json"))["state"] == "failed"
    learner.reporter.close(learner.reporter.status("suspended"))
    assert json.loads(shown("--json"))["state"] == "suspended"


def test_a_key_of_info_cannot_command_the_terminal(rig):
    learner = rig.learner()
    learner.intake.recent_info.append({"\x1b]0;owned\x07[b]cost": (1.0, 1, 1.0)})
    learner.reporter.step(scored=True)
    assert r"\x1b]0;owned\x07[b]cost" in ask(rig).output
