"""What the roles say to each other through Redis. docs/protocol.md is the reference."""

from typing import Annotated, Any, Self

from numpy import ndarray
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.status import ActorStats
from apex_mesh.common.protocol.wire import Message

Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
ArrayFields = dict[str, ndarray]  # pydantic takes only the bare class
Tallies = list[dict[str, tuple[float, PositiveInt, float]]]
"""For each episode and number in `info`: its sum, the steps that had it, and its last value."""


class RunSpec(Message):
    """All that an actor needs to serve a run."""

    id: Id
    """A hash of the rest, so a resumed run keeps its id and its actors keep their envs."""
    config: dict[str, Any]
    task: dict[str, Any]
    layout: Layout
    experience_format: int = 1
    """The newest format of Experience that the learner reads."""
    newer_config: dict[str, Any] = Field(default_factory=dict)
    """Settings that an actor of format 1 would refuse to find in `config`."""


class Weights(Message):
    """One version of the policy."""

    COMPRESSION = -1000

    plan: Id
    version: str
    """The learner's id and its update count. Versions are equal or not; they have no order."""
    updates: NonNegativeInt
    env_steps: NonNegativeInt = 0
    """The run's count when they were published, for exploration that follows a schedule."""
    reward_unit: PositiveFloat = 1.0
    passed_levels: tuple[str, ...] = ()
    state_dict: ArrayFields


class Pinned(Weights):
    """Weights that are open for evaluation, under a version of their own, and how to play them."""

    fresh: bool = False
    """Whether to play new episodes even though the run has an `evaluation.seed`."""
    controller: bool = False
    """Whether the run's controller is to play instead."""


class Experience(Message):
    """Whichever segments of an actor's envs were ready, and the episodes that have ended."""

    FORMAT = 2

    plan: Id
    actor: Id
    serial: Annotated[int, Field(ge=0, lt=2**63)]
    """Counts the actor's messages, which exposes repeats and losses."""
    updates: NonNegativeInt
    """The update count of the weights that acted."""
    rows: ArrayFields
    windows: ArrayFields = Field(default_factory=dict)
    gradients: ArrayFields = Field(default_factory=dict, alias="digest")
    returns: list[float] = Field(default_factory=list)
    """The returns of the episodes that ended since the last message."""
    greedy_returns: list[float] | None = None
    """Those of them that come from the half of the envs that explore least. Unset, all count."""
    successes: list[bool] = Field(default_factory=list)
    """Whether they succeeded, where the env says."""
    results: dict[str, list[bool]] = Field(default_factory=dict)
    """The same by level, for those that count for the curriculum."""
    tallies: Tallies = Field(default_factory=list)
    """Of those episodes, or of the last 100."""
    env_restarts: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The copies that have been replaced since the last message."""


class Score(Message):
    """The result of evaluating the pinned weights, in all episodes or in one."""

    version: str
    returns: Annotated[list[float], Field(min_length=1)]
    steps: list[NonNegativeInt] = Field(default_factory=list)
    successes: list[bool] = Field(default_factory=list)
    tallies: Tallies = Field(default_factory=list)
    seconds: NonNegativeFloat


class History(Message):
    """A run's figures over time, thinned for plots."""

    env: str
    agent: str
    series: ArrayFields

    @model_validator(mode="after")
    def _series_match(self) -> Self:
        shapes = {values.shape for values in self.series.values()}
        if "train_seconds" not in self.series or shapes != {(self.series["train_seconds"].size,)}:
            raise ValueError("every series needs one value for each of train_seconds")
        return self


class Heartbeat(Message, ActorStats):
    """An actor's sign of life."""
