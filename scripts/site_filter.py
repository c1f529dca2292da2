"""Quarto's notebook filter: show exported source, fold the tests, and drop nbdev's directives."""

import json
import re
import sys


def front_matter(text: str) -> tuple[str, str]:
    """Split a notebook's first cell into YAML, from its title and promise, and the rest."""
    title, promise, rest = re.match(r"# (.*)\s*(?:> (.*))?\s*((?s:.*))", text).groups("")
    return f"---\ntitle: {json.dumps(title)}\nsubtitle: {json.dumps(promise)}\n---", rest


def main() -> None:
    notebook = json.loads(sys.stdin.buffer.read())
    cells = []
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if not cells:
            header, text = front_matter(text)
            cells.append({"cell_type": "raw", "id": "front", "metadata": {}, "source": [header]})
        elif cell["cell_type"] == "code":
            is_test = text.startswith("#| test")
            text = re.sub(r"^#\|.*\n?", "", text, flags=re.MULTILINE)
            if is_test:
                text = f"#| code-fold: true\n#| code-summary: Test code\n{text}"
        if text.strip():
            cells.append(cell | {"source": text.splitlines(keepends=True)})
    json.dump(notebook | {"cells": cells}, sys.stdout)


if __name__ == "__main__":
    main()
