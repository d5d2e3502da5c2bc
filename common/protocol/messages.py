"""What the roles say to each other through Redis. docs/protocol.md is the reference."""

from typing import Annotated, Any, Literal, Self

from numpy import array_equal, ndarray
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
InfoTotals = dict[str, tuple[float, PositiveInt, float]]
"""For each number in an episode's `info`: its sum, the steps that had it, and its last value."""
Ending = Literal["whole", "cut", "failed"]


class RunSpec(Message):
    """All that an actor needs to serve a run."""

    FORMAT = 2

    id: Id
    """A hash of all but `start_seconds`, so a resumed run keeps its id, and actors their envs."""
    config: dict[str, Any]
    task: dict[str, Any]
    layout: Layout
    release: str = "0.2 or older"
    code: dict[str, str] = Field(default_factory=dict)
    """A digest of each of the user's own modules."""
    actors_choose_copies: bool = False
    """Whether `actor.envs` only suits the learner's machine, and the user has set no number."""
    start_seconds: NonNegativeFloat = 0.0
    """The CPU time that a copy takes to its first step, if it was measured at this start."""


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
    reward_weights: tuple[float, ...] = ()
    passed_levels: tuple[str, ...] = ()
    state_dict: ArrayFields

    def has_values_of(self, other: "Weights") -> bool:
        return all(
            array_equal(own, other.state_dict[name]) for name, own in self.state_dict.items()
        )


class EvaluationJob(Weights):
    """A player and its seeds, under a version of their own."""

    controller: bool = False
    """Whether the run's controller, or else its constant baseline, plays in the weights' place."""
    seed: NonNegativeInt
    episodes: PositiveInt
    cut_at: PositiveInt
    urgent: bool = False
    """Whether training is to give up all its copies."""
    input_range: ArrayFields = Field(default_factory=dict)

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


class Episode(Message):
    """One that a player has played for a score."""

    seed: NonNegativeInt
    total: float
    """The sum of its rewards."""
    steps: NonNegativeInt
    ending: Ending = "whole"
    reproduced: bool = False
    """Whether the simulator failed at the same step both times, which chance rarely does."""
    success: bool | None = None
    declined: NonNegativeInt = 0
    """The steps whose observation lay far outside what training saw."""
    info_totals: InfoTotals = Field(default_factory=dict)
    seconds: NonNegativeFloat = 0.0
    reset_seconds: NonNegativeFloat = 0.0
    """Those of them before its first step."""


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
    gradients: ArrayFields = Field(default_factory=dict)
    returns: list[float] = Field(default_factory=list)
    """The returns of the episodes that ended since the last message."""
    successes: list[bool] = Field(default_factory=list)
    """Whether they succeeded, where the env says."""
    results: dict[str, list[bool]] = Field(default_factory=dict)
    """The same by level, for those that count for the curriculum."""
    info_totals: list[InfoTotals] = Field(default_factory=list, alias="tallies")
    """Of those episodes, or of the last 100."""
    env_restarts: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The copies that have been replaced since the last message."""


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
