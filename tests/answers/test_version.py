from pathlib import Path

from steadyrag import answers
from steadyrag.files import digest

PACKAGE = Path(answers.__file__).parent
MODELS = [PACKAGE.parent / "grading" / f"{name}.py" for name in ("entailment", "grader", "grounding", "judging")]


def test_a_change_to_the_grader_has_been_weighed_against_its_version():
    found = digest([path.read_text(encoding="utf-8") for path in [*sorted(PACKAGE.glob("*.py")), *MODELS]])[:12]
    assert (answers.GRADER_VERSION, found) == (3, "ba34f9bee14b"), (
        "The grader's source has changed. If any reply can now get another grade, raise GRADER_VERSION, so that stored "
        "scores are regraded. Then write the version and the new digest into this test."
    )
