"""What a measure reports. Whether a target is met is computed from the figures, never stated.

A module of measures has `def measure(quick: bool) -> list[Result]`. Its docstring is published as its method.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A bound on our figure: in its unit, or with `of`, as a multiple of those other figures, each of which must hold.

    Twice as fast as both peers is `Target(at_most=0.5, of=("LangGraph", "DBOS"))`.
    """

    at_most: float | None = None
    at_least: float | None = None
    of: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (self.at_most is None) == (self.at_least is None):
            raise ValueError("A target takes either at_most or at_least.")


@dataclass(frozen=True)
class Result:
    """One row of a table. `others` holds each peer's or baseline's figure, in the same unit, by name."""

    name: str
    ours: float
    unit: str
    others: dict[str, float] = field(default_factory=dict)
    target: Target | None = None
    note: str = ""

    def __post_init__(self) -> None:
        if self.target and (missing := set(self.target.of) - set(self.others)):
            raise ValueError(f"The target of {self.name!r} names figures that are not in others: {sorted(missing)}.")

    @property
    def reached(self) -> float | None:
        """What the target bounds: our figure, or its least favourable ratio to the figures that the target names."""
        if self.target is None:
            return None
        if not self.target.of:
            return self.ours
        ratios = [self.ours / self.others[name] if self.others[name] else float("inf") for name in self.target.of]
        return max(ratios) if self.target.at_most is not None else min(ratios)

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        if self.target is None or self.reached is None:
            return None
        if self.target.at_most is not None:
            return self.reached <= self.target.at_most
        return self.target.at_least is not None and self.reached >= self.target.at_least
