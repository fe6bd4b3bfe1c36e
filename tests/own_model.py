"""The manual's example of a user's own model. Importing this registers it, for every suite."""

import re

from tests.support import ROOT

[CODE] = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"))
exec(CODE)
