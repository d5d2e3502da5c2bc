"""What the learner hands to actors: the spec, and versions of the weights."""

import hashlib
from typing import Any, NamedTuple

from apex_mesh.common.protocol.messages import RunSpec, Weights
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.common.rl.agent import Agent
from apex_mesh.learner.cuda import Download
from apex_mesh.learner.lease import Lease, Values


class Snapshot(NamedTuple):
    """The policy after some updates, which may still be on its way from the device."""

    counters: Counters
    state: Download


def make_spec(agent: Agent[Any]) -> RunSpec:
    """Leaves out what only the learner acts on, so changing that does not restart any env."""
    tables = agent.config.to_tables()
    config = {name: tables[name] for name in ("env", "agent", "network", "actor")}
    config["curriculum"] = {key: tables["curriculum"][key] for key in ("enabled", "review")}
    config["evaluation"] = {
        key: value
        for key, value in tables["evaluation"].items()
        if key in ("episodes", "envs", "max_steps", "seed")
    }
    config["run"] = {"seed": agent.config.run.seed}
    draft = RunSpec(id="draft", config=config, task=agent.task.to_data(), layout=agent.layout())
    return draft.model_copy(update={"id": hashlib.sha256(draft.encode()).hexdigest()[:16]})


class Publisher:
    def __init__(self, agent: Agent[Any], lease: Lease) -> None:
        self._agent, self._lease = agent, lease
        self.spec = make_spec(agent)

    def snapshot(self, counters: Counters) -> Snapshot:
        return Snapshot(counters.model_copy(), Download(self._agent.policy.state_dict()))

    def weights(self, snapshot: Snapshot) -> Weights:
        counters = snapshot.counters
        return Weights(
            plan=self.spec.id,
            version=f"{self._lease.id}-{counters.updates}",
            updates=counters.updates,
            env_steps=counters.env_steps,
            reward_unit=counters.reward_unit,
            passed_levels=counters.passed_levels,
            state_dict=require_finite(snapshot.state.arrays()),
        )

    def opening(self, weights: Weights) -> Values:
        """All that actors need to begin, and the removal of an earlier learner's leftovers."""
        return {
            "plan": self.spec.encode(),
            "plan:id": self.spec.id,
            **_params(weights),
            "evaluation:version": "",
            "evaluation:score": "",
            "status": "",
        }

    def publish(self, snapshot: Snapshot) -> Weights:
        weights = self.weights(snapshot)
        self._lease.write(_params(weights))
        return weights


def _params(weights: Weights) -> Values:
    return {"params": weights.encode(), "params:version": weights.version}
