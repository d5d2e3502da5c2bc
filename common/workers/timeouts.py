"""How long an env may take to answer, judged by how long it has taken."""

from typing import Literal

Call = Literal["start", "reset", "step", "controlled step"]
FACTOR, LEAST_SECONDS = 10, 3.0
"""A call is overdue after this many times the longest of its kind, and no sooner than this."""
SURE_SECONDS, FIRST_SECONDS = 120.0, 1800.0
"""What is waited at least for one that is overdue or a new copy's, and for one of a kind that has
never been answered."""
BENEFIT_OF_DOUBT = 4
"""A copy gets this many times as long whenever it has failed at the same point once more."""


class Timeouts:
    """Owns the longest answer to each kind of call. `fixed` is `actor.hung_seconds`."""

    def __init__(self, fixed: float | None) -> None:
        self._fixed = fixed
        self._longest: dict[Call, float] = {}

    def note(self, call: Call, seconds: float) -> None:
        self._longest[call] = max(seconds, self._longest.get(call, 0))

    def limit(self, call: Call, repeats: int = 0) -> float:
        """The seconds after which a call counts as hung."""
        return self.limits(call, repeats)[1]

    def limits(
        self, call: Call, repeats: int = 0, curious: bool = False, is_new: bool = False
    ) -> tuple[float, float]:
        """The seconds after which a call is overdue, and after which it counts as hung.

        One who is `curious` waits on, to find out whether such calls are merely slow. A copy
        `is_new` until it has made a step, before which it may compile or connect.
        """
        if self._fixed:
            limit = max(self._fixed, SURE_SECONDS * (call == "start"))
            return limit, limit
        if call not in self._longest:
            return SURE_SECONDS, FIRST_SECONDS
        overdue = max(LEAST_SECONDS, FACTOR * self._longest[call])
        doubt = BENEFIT_OF_DOUBT ** min(repeats, 4)
        return overdue, max(doubt * max(overdue, SURE_SECONDS * curious), SURE_SECONDS * is_new)
