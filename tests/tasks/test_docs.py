import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = [
    pytest.param(code, id=f"{page} {number}")
    for page in ("tasks.md", "reviews.md", "workers.md")
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL), 1)
]


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_the_guides_examples_run(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    ended = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
