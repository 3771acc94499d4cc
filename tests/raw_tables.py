"""A raw table with every kind of column."""

import numpy as np
import pandas as pd


def raw_table(rows=240, seed=0):
    """Return the frame and its labels."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    words = np.array(["rough", "smooth", "Café", "bark", "leaf", "na", "दिन", "北京"])
    frame = pd.DataFrame(
        {
            "height": np.where(random.random(rows) < 0.1, np.nan, random.normal(y, 1) / 1000),
            "soil": random.choice(["clay", "loam", "grès", None], rows),
            "age": np.where(random.random(rows) < 0.05, 9999, random.integers(20, size=rows) + 5 * y),
            "plot": random.choice([7, 12, 30], rows),
            "note": [" ".join([*random.choice(words, 3), words[label]]) for label in y],
            "wet": random.random(rows) < 0.3 + 0.2 * y,
        }
    )
    return frame, np.array(["ash", "elm", "oak"])[y]
