from steadyrag.cli.command import Command, Outcome
PLAN = Command("", lambda arguments: Outcome("", 1))
RECIPES = Command("", lambda arguments: Outcome("", 1))
