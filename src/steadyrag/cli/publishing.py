from steadyrag.cli.command import Command, Outcome
PUBLISH = Command("", lambda arguments: Outcome("", 1))
