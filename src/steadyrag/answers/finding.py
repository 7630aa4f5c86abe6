"""Finding an answer in a text, whatever its case, accents and punctuation, and however its numbers are spelt."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import regex

# In scripts without spaces each character counts as a word, which makes a whole-word search a substring search.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?"
_WORD = regex.compile(rf"(?V1){_NUMBER}|[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{Nd}}]--[0-9{_UNSPACED}]]+")
_ASCII_WORD = re.compile(rf"[A-Za-z]+|{_NUMBER}")  # The same on ASCII text, and several times faster.
_ACCENTS = re.compile("[\u0300-\u036f]")
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"})
_ARTICLES = frozenset({"a", "an", "the"})

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = {
    w: 10 * n for n, w in enumerate(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2)
}
_NUMERALS = {w: n for n, w in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())} | _TENS
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "mn": 6, "billion": 9, "bn": 9, "trillion": 12, "tn": 12}
_SHORT_SCALES = {"k": 3, "m": 6, "b": 9}  # Only against the digits, in money: "$44m" is not "44 m".
_ORDINAL_ENDINGS = frozenset({"st", "nd", "rd", "th"})
_SPECIAL = _ARTICLES | _NUMERALS.keys()


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", word.casefold())).translate(_LETTERS)


def _tokens(text: str, scale: bool = True) -> Iterator[tuple[str, int, int]]:
    """Each folded word but the articles, with its span. A number of several words comes as one, in digits."""
    pattern = _ASCII_WORD if text.isascii() else _WORD
    found = [(_fold(m.group()), m.start(), m.end()) for m in pattern.finditer(text)]
    index = 0
    while index < len(found):
        word, start, end = found[index]
        index += 1
        if word in _SPECIAL or "0" <= word[:1] <= "9":
            if word in _ARTICLES:
                continue
            word, index = _number(text, found, index, scale)
            end = found[index - 1][2]
        if word:
            yield word, start, end


def _number(text: str, found: list[tuple[str, int, int]], index: int, scale: bool) -> tuple[str, int]:
    """The number that starts at `found[index - 1]`, and the index of the word after it."""
    first, start, _ = found[index - 1]
    digits = str(_NUMERALS.get(first, first)).replace(",", "")
    while index < len(found):
        word, gap = found[index][0], text[found[index - 1][2] : found[index][1]]
        money = text[max(start - 1, 0) : start] in ("$", "£", "€", "¥")
        power = _SCALES.get(word) or (_SHORT_SCALES.get(word) if money and not gap else None)
        if gap not in ("", " ", "-", "\xa0"):
            break
        if found[index - 1][0] in _TENS and 0 < _NUMERALS.get(word, 0) < 10:
            digits = str(int(digits) + _NUMERALS[word])
        elif power and scale:
            digits = f"{Decimal(digits).scaleb(power).normalize():f}"
        elif gap or word not in _ORDINAL_ENDINGS:
            break
        index += 1
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits), index


@lru_cache(maxsize=2**15)
def words(text: str) -> str:
    """The text as the matcher sees it: folded words with single spaces between."""
    return " ".join(word for word, _, _ in _tokens(text))


@dataclass(frozen=True)
class _Alias:
    """An alias is found by its folded words, or by a pattern where folding would lose what sets it apart."""

    words: str
    pattern: re.Pattern[str] | None


@lru_cache(maxsize=2**15)
def _alias(alias: str) -> _Alias:
    alias, folded = alias.strip(), words(alias)
    if re.fullmatch(r"[A-Z]{1,3}|(?:[A-Z]\.){2,3}", alias):  # "IN", "NO", "U.S.": in lower case, common words.
        letters = r"\.?".join(alias.replace(".", ""))
        return _Alias(folded, re.compile(rf"(?<![^\W_])(?<![A-Z]\.){letters}(?![^\W_]|[+#]|\.[A-Z]\.)"))
    # Folding would lose the point of "A+", "C#", "The The", "%", "vitamin A" and "-40".
    if alias and (not folded or re.fullmatch(r"[A-Za-z]{1,2}[+#−-]+|\w+ A|[−-][\d.]+", alias)):
        edge = r"(?<![^\W_])" if alias[0].isalnum() else "", r"(?![^\W_]|[+#])" if alias[-1] != "%" else ""
        return _Alias("", re.compile(edge[0] + re.sub(r"\\-|−", "[−-]", re.escape(alias)) + edge[1], re.IGNORECASE))
    return _Alias(folded, None)


def mentions(text: str, aliases: Iterable[str]) -> bool:
    """Whether any alias stands in the text as whole words."""
    seen = words(text)
    padded = f" {seen} "
    for alias in map(_alias, aliases):
        if alias.pattern:
            # An output that is nothing but the code is that code, in any case.
            if alias.pattern.search(text) or (alias.words and alias.words == seen):
                return True
        elif alias.words and f" {alias.words} " in padded:
            return True
    return False


@lru_cache(maxsize=2**15)
def _every_reading(text: str) -> str:
    """The folded text, and again with "44 billion" as two words and with "U.S." and "O'Neil" as one."""
    readings = [words(text)]
    if not _SCALED.isdisjoint(re.findall("[a-z]+", text.lower())):
        readings.append(" ".join(word for word, _, _ in _tokens(text, scale=False)))
    if (closed := re.sub(r"[.'’-](?<=[^\W\d].)(?=[^\W\d]{2}|[A-Z])", "", text)) != text:
        readings.append(words(closed))
    return f" {' | '.join(readings)} "


_SCALED = _SCALES.keys() | _SHORT_SCALES.keys()


def could_reveal(text: str, aliases: Iterable[str]) -> bool:
    """Like `mentions`, but erring towards yes: the test that a distractor must fail."""
    readings = _every_reading(text)
    for alias in aliases:
        parsed = _alias(alias)
        if parsed.pattern and mentions(text, [alias]):
            return True
        if not parsed.pattern and any(f" {r} " in readings for r in _every_reading(alias).strip().split(" | ") if r):
            return True
    return False


def spans(text: str, aliases: Iterable[str]) -> list[tuple[int, int]]:
    """Where the aliases stand in the text, in order. Of two that overlap, the earlier and then the longer is kept."""
    tokens = list(_tokens(text))
    folded = [word for word, _, _ in tokens]
    found = []
    for alias in map(_alias, aliases):
        if alias.pattern:
            found += [match.span() for match in alias.pattern.finditer(text)]
        elif wanted := alias.words.split():
            starts = (i for i, word in enumerate(folded) if word == wanted[0] and folded[i : i + len(wanted)] == wanted)
            found += [(tokens[i][1], tokens[i + len(wanted) - 1][2]) for i in starts]
    kept: list[tuple[int, int]] = []
    for start, end in sorted(found, key=lambda span: (span[0], -span[1])):
        if not kept or start >= kept[-1][1]:
            kept.append((start, end))
    return kept
