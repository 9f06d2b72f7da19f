"""The `[alerts]` table."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, StrictBool

from ukemi._cascade.policy import Count
from ukemi._settings.section import Section

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Number = Annotated[int, Field(ge=0, strict=True)]
Window = Annotated[float, Field(ge=60, le=7 * 86_400)]


class Alert(Section):
    enabled: StrictBool = True
    window: Window = 3600


class ErrorRate(Alert):
    above: Share = 0.05
    min_calls: Count = 50


class RecoveryRate(Alert):
    below: Share = 0.8
    min_calls: Count = 10  # that failed, and whose end is known


class BreakerTrips(Alert):
    above: Number = 3
    window: Window = 86_400


class Escalations(Alert):
    above: Number = 1


class Alerts(Section):
    error_rate: ErrorRate = Field(default_factory=ErrorRate)
    recovery_rate: RecoveryRate = Field(default_factory=RecoveryRate)
    breaker_trips: BreakerTrips = Field(default_factory=BreakerTrips)
    escalations: Escalations = Field(default_factory=Escalations)
    clear_after: Annotated[float, Field(ge=0, le=86_400, strict=True)] = 300  # within its limit, before people are told
