"""The one answer matcher. The builder uses it to keep answers out of distractors, and evaluation to score."""

from steadyrag.answers.asserting import is_yes_or_no
from steadyrag.answers.channels import final_channel
from steadyrag.answers.citations import CITATION
from steadyrag.answers.claims import agree, gist, new_names, new_words
from steadyrag.answers.finding import could_reveal, mentions, spans
from steadyrag.answers.folding import words
from steadyrag.answers.overlap import Claim, cited_numbers, claims_of, excerpt, share_in
from steadyrag.answers.reading import ABSTENTION, read
from steadyrag.answers.scoring import Outcome, Scorer, abstains, exact_match, f1
from steadyrag.answers.sentences import sentence_spans
from steadyrag.answers.statements import DOUBTFUL, statement, statements

GRADER_VERSION = 3
"""Raised whenever the same reply can get another grade, so that stored scores are known to be stale."""

__all__ = [
    "ABSTENTION",
    "CITATION",
    "DOUBTFUL",
    "GRADER_VERSION",
    "Claim",
    "Outcome",
    "Scorer",
    "abstains",
    "agree",
    "cited_numbers",
    "claims_of",
    "could_reveal",
    "exact_match",
    "excerpt",
    "f1",
    "final_channel",
    "gist",
    "is_yes_or_no",
    "mentions",
    "new_names",
    "new_words",
    "read",
    "sentence_spans",
    "share_in",
    "spans",
    "statement",
    "statements",
    "words",
]
