from steadyrag.cli.command import Command, Outcome
QUESTIONS = Command("", lambda arguments: Outcome("", 1))
