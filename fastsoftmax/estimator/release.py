"""The installed scikit-learn, which must be recent enough."""

import re

from fastsoftmax.support.extras import require

_VERSION = require("sklearn", "sklearn").__version__
RELEASE = tuple(map(int, re.findall(r"\d+", _VERSION)[:2]))

if RELEASE < (1, 6):
    raise ImportError(
        f"The estimators need scikit-learn 1.6 or later, but {_VERSION} is installed. "
        "Run: pip install --upgrade scikit-learn"
    )
