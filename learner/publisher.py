"""What the learner hands to actors: the plan, and versions of the weights."""

import hashlib
from typing import Any

from apex_mesh.common.agents.interface import Agent
from apex_mesh.common.messages import Plan, Weights
from apex_mesh.common.weights import to_arrays
from apex_mesh.learner.lease import Lease, Values


def make_plan(agent: Agent[Any]) -> Plan:
    """Leaves out what only the learner acts on, so changing that does not restart any env."""
    tables = agent.config.to_tables()
    config = {name: tables[name] for name in ("env", "agent", "network", "actor", "evaluation")}
    config["run"] = {"seed": agent.config.run.seed}
    draft = Plan(id="draft", config=config, task=agent.task.to_data(), layout=agent.layout())
    return draft.model_copy(update={"id": hashlib.sha256(draft.encode()).hexdigest()[:16]})


class Publisher:
    def __init__(self, agent: Agent[Any], lease: Lease) -> None:
        self._agent, self._lease = agent, lease
        self.plan = make_plan(agent)

    def snapshot(self, updates: int) -> Weights:
        return Weights(
            plan=self.plan.id,
            version=f"{self._lease.id}-{updates}",
            updates=updates,
            state_dict=to_arrays(self._agent.policy.state_dict()),
        )

    def opening(self, updates: int) -> Values:
        """All that actors need to begin, and the removal of an earlier learner's leftovers."""
        return {
            "plan": self.plan.encode(),
            "plan:id": self.plan.id,
            **_params(self.snapshot(updates)),
            "evaluation:version": "",
            "evaluation:score": "",
            "status": "",
        }

    def publish(self, updates: int) -> Weights:
        weights = self.snapshot(updates)
        self._lease.write(_params(weights))
        return weights


def _params(weights: Weights) -> Values:
    return {"params": weights.encode(), "params:version": weights.version}
