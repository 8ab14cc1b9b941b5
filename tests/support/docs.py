import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(text, language):
    """The fenced examples in one language."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
