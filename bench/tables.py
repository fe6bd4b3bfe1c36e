"""Results as Markdown."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def duration(seconds):
    if seconds < 0.001:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def markdown(lines):
    """A table of dicts, with a column for each key that any of them has."""
    names = list(dict.fromkeys(name for line in lines for name in line))
    cells = [
        names,
        ["---"] * len(names),
        *([str(line.get(name, "")) for name in names] for line in lines),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def rewrite(blocks):
    """Put each block between the markers with its name, on whichever page has them."""
    for path in DOCS.glob("*.md"):
        page = path.read_text(encoding="utf-8")
        for name, block in blocks.items():
            page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{block}\n\2", page)
        path.write_text(page, encoding="utf-8")
