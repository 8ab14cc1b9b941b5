import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    """The page's fenced examples in one language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
