"""Base class, field types and error formatting for the schema of params.yaml."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

T = TypeVar("T")
LIST_TAG, RANGE_TAG = "as a list", "as a range"  # Union tags; `format_errors` omits them.


def _reject_duplicates[V](values: list[V]) -> list[V]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value} is listed twice")
    return values


Positive = Annotated[int, Field(strict=True, gt=0)]
Natural = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Distinct = Annotated[list[T], Field(min_length=1), AfterValidator(_reject_duplicates)]
# Names appear in paths, commands, MLflow queries and CSV files, and must need no escaping.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def format_errors(error: ValidationError, *prefix: str) -> Iterator[str]:
    """Yield one `dotted.key: message` line for each validation error. `prefix` precedes each key."""
    for details in error.errors():
        key_path = [part for part in details["loc"] if part not in (LIST_TAG, RANGE_TAG)]
        if key_path[:1] == ["prepare"] and key_path[2:3] != ["[key]"]:
            del key_path[2:3]  # pydantic inserts the `source` tag, which is not a key in the file.
        if details["type"] == "extra_forbidden":
            message = "unknown setting"
        elif isinstance(details["input"], dict | list):
            message = details["msg"].removeprefix("Value error, ")
        else:
            message = f"{details['msg']}, not {details['input']!r}"
        yield f"{'.'.join(map(str, [*prefix, *key_path])) or 'top level'}: {message}"
