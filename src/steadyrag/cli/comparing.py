from steadyrag.cli.command import Command, Outcome
COMPARE = Command("", lambda arguments: Outcome("", 1))
