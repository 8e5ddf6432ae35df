"""A generated table whose label depends on a date, an amount in dollars and a code."""

import numpy as np
import pandas as pd
from scipy.special import expit

BRANCHES = 60


def orders(random: np.random.Generator, rows: int) -> pd.DataFrame:
    seconds = random.integers(2 * 365 * 86_400, size=rows)
    placed = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(seconds, "s"))
    amount = random.lognormal(5, 1.2, rows)
    branch = random.integers(BRANCHES, size=rows)
    on_weekend = placed.dt.day_of_week >= 5
    odds = 2 * seconds / seconds.max() + on_weekend + 0.8 * np.log(amount) + random.normal(size=BRANCHES)[branch] - 6
    return pd.DataFrame(
        {
            "placed": placed.dt.strftime("%m/%d/%Y %H:%M"),
            "amount": [f"${value:,.2f}" for value in amount],
            "branch": branch,
            "returned": random.random(rows) < expit(odds),
        }
    )


def hand_parsed(table: pd.DataFrame) -> np.ndarray:
    """The very features that the label was made from."""
    placed = pd.to_datetime(table["placed"], format="%m/%d/%Y %H:%M")
    amount = table["amount"].str.replace("[$,]", "", regex=True).astype(float)
    years = (placed - placed.min()).dt.days / 365
    return np.column_stack([years, placed.dt.day_of_week >= 5, np.log(amount), np.eye(BRANCHES)[table["branch"]]])
