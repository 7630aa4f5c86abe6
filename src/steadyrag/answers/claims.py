"""What an output claims, found without gold answers: the part of it that the question did not already say."""

import re

from steadyrag.answers.asserting import is_denied
from steadyrag.answers.citations import CITATION
from steadyrag.answers.folding import words
from steadyrag.answers.reading import read

_FILLER_WORDS = (
    "according after also am and answer are as at based be been but by called did do does for from had has have he her "
    "however i in is it its known located named not of on or passage passages question s she that their there they "
    "this to was were which who with so therefore thus final doc document documents"
)
_FILLER = frozenset(_FILLER_WORDS.split())


def new_words(text: str, question: str) -> list[re.Match[str]]:
    given = _FILLER | set(words(question).split())
    uncited = CITATION.sub(lambda citation: " " * len(citation.group()), text)
    return [word for word in re.finditer(r"\w+", uncited) if not given.issuperset(words(word.group()).split())]


def new_names(text: str, question: str) -> list[re.Match[str]]:
    """The capitalised words and the numbers of the text that are not in the question."""
    return [word for word in new_words(text, question) if word.group()[0].isupper() or word.group()[0].isdigit()]


def gist(output: str, question: str) -> frozenset[str]:
    """The new names and numbers that it concludes with, or else its new words: {"croatia"} for "It is in Croatia"."""
    reading = read(output, question)
    said = reading.prose(reading.conclusion or reading.clauses)
    found = new_names(said, question) or new_words(said, question)
    found = [word for word in found if not is_denied(said, word.span(), question)] or found
    return frozenset(words(" | ".join(word.group() for word in found)).split())


def agree(first: str, second: str, question: str) -> bool:
    """Whether two outputs give the same answer: one claims nothing that the other does not."""
    declines = [read(each, question).declines for each in (first, second)]
    if any(declines):
        return all(declines)
    one, other = gist(first, question), gist(second, question)
    return (one <= other or other <= one) if one and other else words(first) == words(second)
