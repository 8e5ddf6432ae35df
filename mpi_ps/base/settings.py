"""The base class and value types of every component's settings."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=())


@dataclass(frozen=True)
class Formerly:
    """Marks a key that older checkpoints lack, with the value that describes how they were trained."""

    value: Any


def whole_number(value: Any) -> Any:
    """Lets a count be written 1e6, and keeps true from passing as 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        with suppress(ArithmeticError):
            number = Decimal(value)
            if abs(number) < 2**63 and number == int(number):
                return int(number)
    return value


def seconds(text: str) -> float:
    with suppress(ValueError, KeyError):
        if 0 < (value := float(text[:-1]) * _SECONDS[text[-1:]]) < float("inf"):
            return value
    raise ValueError('should be a time such as "30s", "10m", "2h" or "1d"')


def _duration(value: Any) -> str:
    seconds(str(value))
    return str(value)


def _steps_or_duration(value: Any) -> int | str:
    steps = whole_number(value)
    if isinstance(steps, int) and steps > 0:
        return steps
    try:
        return _duration(value)
    except ValueError:
        raise ValueError('should be a positive number of steps, or a time such as "30s" or "10m"') from None


Whole = Annotated[int, BeforeValidator(whole_number), Field(ge=0, lt=2**62)]
Count = Annotated[int, BeforeValidator(whole_number), Field(ge=1, lt=2**62)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Duration = Annotated[str, BeforeValidator(_duration)]
StepsOrDuration = Annotated[int | str, BeforeValidator(_steps_or_duration)]
