"""What a command is."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    text: str
    """For stdout."""
    status: int = 0


@dataclass(frozen=True)
class Command:
    help: str
    perform: Callable[[argparse.Namespace], Outcome]
    """Its namespace has `recipe` if `takes_recipe`, and whatever `add_arguments` added."""
    add_arguments: Callable[[argparse.ArgumentParser], object] = lambda parser: None
    takes_recipe: bool = True
