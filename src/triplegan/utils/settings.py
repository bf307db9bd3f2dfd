"""Frozen, validated settings: one definition serves Python, TOML, `--set` and saved files."""

import inspect
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, ValidationError, model_validator


def setting(description: str, default: Any = ..., **constraints: Any) -> Any:
    """Declare a field of a `Settings` class. `constraints` are those of `pydantic.Field`."""
    return Field(default, description=description, **constraints)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", serialize_as_any=True)


class RegisteredConfig(Settings):
    """Polymorphic settings, discriminated by `name`.

    Each direct subclass has a registry (methods, networks, ...), and each of its subclasses with a default
    `name` is registered there. Files store only these names, so loading one cannot import code.
    """

    registry: ClassVar[dict[str, type[Any]]]
    name: str

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if RegisteredConfig in cls.__bases__:
            cls.registry = {}
        elif "name" in inspect.get_annotations(cls):
            cls.registry[cls.model_fields["name"].default] = cls

    @classmethod
    def get_class(cls, name: object) -> type[Self]:
        if not isinstance(name, str) or name not in cls.registry:
            raise ValueError(f"unknown name {name!r}; choose from {', '.join(sorted(cls.registry))}")
        return cls.registry[name]

    @model_validator(mode="wrap")
    @classmethod
    def _select_subclass(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if RegisteredConfig not in cls.__bases__ or isinstance(value, cls):
            return handler(value)
        fields = value if isinstance(value, dict) else {"name": value}
        return cls.get_class(fields.get("name")).model_validate(fields)


def format_validation_error(error: ValidationError, prefix: str = "") -> str:
    """A validation error as one line. In a union the last alternative is the informative one."""
    details = error.errors()
    first_field = [detail for detail in details if detail["loc"][:1] == details[0]["loc"][:1]]
    detail = first_field[-1] if isinstance(first_field[0]["input"], dict) else first_field[0]
    path = ".".join(str(part) for part in detail["loc"] if "[" not in str(part) and part != "float")
    return f"'{prefix}{path}': {detail['msg'].removeprefix('Value error, ')}"
