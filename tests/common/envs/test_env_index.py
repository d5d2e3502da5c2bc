import gc
import random

import psutil
import pytest

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs import env_index
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_status
from support.commands import read_metrics, read_summary
from support.parts import wait_until

SERVER = "support.shapes:Server"


def own_ports():
    """Below those that the system hands out."""
    return random.SystemRandom().randrange(10_000, 30_000)


def test_live_envs_have_the_lowest_indices_and_a_given_one_wins(tmp_path, monkeypatch):
    def make(**given):
        kwargs = {"base": own_ports(), "clashes": str(tmp_path / "clashes"), **given}
        (env := make_copy(EnvSettings(id=SERVER, kwargs=kwargs))).close()
        return env

    monkeypatch.setattr(env_index, "LOCKS", tmp_path / "locks")
    envs = [make(), make(), make(), make(env_index=7)]
    assert [env.index for env in envs] == [0, 1, 2, 7]
    del envs[1]
    gc.collect()
    assert make().index == 1


@pytest.mark.long
def test_ports_never_clash_across_actors_evaluations_and_restarts(commands, tmp_path):
    kwargs = f'base={own_ports()}, clashes="{tmp_path / "clashes"}", sleep=0.002'
    options = f"--env={SERVER}", "--actors=3", "--envs=9", "--run-dir=run", "--max-seconds=600"
    # A worker is replaced for each evaluation, as that has other arguments.
    settings = f"env.kwargs={{{kwargs}}}", "evaluation.kwargs.pay=2", "evaluation.every=10"
    run = commands.start("apex", "train", *options, *(f"--set={text}" for text in settings))

    def latest():
        assert run.poll() is None, run.output()
        return read_status(RunFolder(tmp_path / "run"))

    wait_until(lambda: read_metrics(tmp_path / "run"))
    wait_until(lambda: latest().actors == 3 and latest().eval_return)
    before, family = {actor.actor for actor in latest().fleet}, psutil.Process(run.pid).children()
    next(child for child in family if "apex_mesh.actor" in child.cmdline()).kill()
    wait_until(lambda: any(a.actor not in before and a.mean_return for a in latest().fleet))
    run.terminate()
    assert (run.wait(60), read_summary(tmp_path / "run")["eval_return"]) == (0, 10)
    assert not (tmp_path / "clashes").exists()


def test_a_vector_env_gets_indices_in_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(env_index, "LOCKS", tmp_path / "locks")
    claims = [env_index.claim_indices(1) for _ in range(3)]
    claims[1][1].close()
    claims += [env_index.claim_indices(wanted) for wanted in (2, 1, 1)]
    assert [first for first, _ in claims] == [0, 1, 2, 3, 1, 5]
    for _, claim in claims:
        claim.close()
