"""Quarto's notebook filter: fold the code that a reader can skip, and drop nbdev's directives."""

import json
import re
import sys
from typing import Any


def front_matter(text: str) -> tuple[str, str]:
    """Split a notebook's first cell into YAML, from its title and promise, and the rest."""
    title, promise, rest = re.match(r"# (.*)\s*(?:> (.*))?\s*((?s:.*))", text).groups("")
    return f"---\ntitle: {json.dumps(title)}\nsubtitle: {json.dumps(promise)}\n---", rest


def only_imports(code: str) -> bool:
    """Whether a cell's every statement is an import, or nbdev's list of further exports."""
    starts = re.findall(r"^[^\s#)].*", code, flags=re.MULTILINE)
    kinds = ("import ", "from ", "if TYPE_CHECKING:", "_all_")
    return bool(starts) and all(line.startswith(kinds) for line in starts)


def shows_results(cells: list[dict[str, Any]]) -> bool:
    """Whether a notebook runs a study or a benchmark, and defines no module."""
    text = "".join(line for cell in cells for line in cell["source"])
    return bool(re.search(r"from nes_nb\.(study|bench)\.", text)) and "#| default_exp" not in text


def main() -> None:
    notebook = json.loads(sys.stdin.buffer.read())
    cells, results = [], shows_results(notebook["cells"])
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if not cells:
            header, text = front_matter(text)
            cells.append({"cell_type": "raw", "id": "front", "metadata": {}, "source": [header]})
        elif cell["cell_type"] == "code":
            is_test = text.startswith("#| test")
            text = re.sub(r"^#\|(?! echo:).*\n?", "", text, flags=re.MULTILINE)
            if is_test or only_imports(text) or results:
                summary = "Test code" if is_test else "Imports" if only_imports(text) else "Code"
                summary = (
                    "Parameters" if "parameters" in cell["metadata"].get("tags", []) else summary
                )
                text = f"#| code-fold: true\n#| code-summary: {summary}\n{text}"
        if text.strip():
            cells.append(cell | {"source": text.splitlines(keepends=True)})
    json.dump(notebook | {"cells": cells}, sys.stdout)


if __name__ == "__main__":
    main()
