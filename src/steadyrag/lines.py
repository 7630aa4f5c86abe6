"""Counts and labelled lines, as the commands print them."""

from collections.abc import Mapping
from typing import Any


def listed(counts: Mapping[str, Any]) -> str:
    """`too short 3, duplicate 1`."""
    return ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counts.items()) or "none"


def labelled(lines: Mapping[str, str]) -> str:
    return "\n".join(f"{name:<{max(map(len, lines))}}  {text}" for name, text in lines.items())
