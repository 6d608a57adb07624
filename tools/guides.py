"""Run the guides and redraw their pictures: python -m tools.guides"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

GUIDES = Path(__file__).parents[1] / "docs" / "guides"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run(page: Path, folder: Path) -> None:
    """Execute a page's Python blocks in order. The files that they write go to `folder`."""
    namespace = {"__name__": "example"}
    with contextlib.chdir(folder):
        for block in BLOCK.findall(page.read_text("utf-8")):
            exec(compile(block, page.name, "exec"), namespace)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for guide in sorted(GUIDES.glob("*.md")):
            print(f"\n== {guide.name}")
            run(guide, Path(scratch))
        for picture in Path(scratch).glob("*.png"):
            shutil.copy(picture, GUIDES)
