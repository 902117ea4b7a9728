"""What the classes of schema.py have in common."""

from __future__ import annotations

import keyword
from typing import Any, ClassVar


class Record:
    """An object of the JSON report, with its fields as attributes. An absent list is empty, and any other is None."""

    _parts: ClassVar[dict[str, type[Record]]] = {}  # The classes of the fields that are objects, or lists of them.
    _fields: ClassVar[dict[str, bool]] = {}  # Whether each is a list.

    def __init_subclass__(cls) -> None:
        if cls.__base__ is Record:
            cls._fields = {name: kind.startswith("list[") for name, kind in cls.__annotations__.items()}

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data
        for name, is_list in self._fields.items():
            value = data.get(name[:-1] if keyword.iskeyword(name[:-1]) else name, [] if is_list else None)
            if value is not None and (part := self._parts.get(name)):
                value = [part(item) for item in value] if is_list else part(value)
            setattr(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """As `--format json` prints it."""
        return self._data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._data == other._data

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in self._fields)
        shown = (
            f"{name}={f'[{len(value)} more]' if isinstance(value, list) and name in self._parts else repr(value)}"
            for name, value in values
            if value not in (None, [])
        )
        return f"{type(self).__name__}({', '.join(shown)})"
