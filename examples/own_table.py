"""Trains on a table of your own, then uses the model: `python examples/own_table.py`.

Its table comes from scikit-learn, which BQFL itself does not need: `pip install '.[examples]'`.
"""

import csv
from pathlib import Path

from sklearn.datasets import load_wine

import bqfl

wine = load_wine()
with Path("wine.csv").open("w", newline="") as file:
    rows = (
        [*row, wine.target_names[kind]] for row, kind in zip(wine.data, wine.target, strict=True)
    )
    csv.writer(file).writerows([[*wine.feature_names, "cultivar"], *rows])

summary = bqfl.run("runs/wine", data="wine.csv", label="cultivar", workers=3, miners=1, rounds=60)
print(f"{summary.accuracy:.1%} of {summary.test_size} test rows")

with bqfl.open_chain("runs/wine") as chain:
    print("first and last wine:", chain.predict(wine.data[[0, -1]]).labels)
    print("last block mined by", chain.block(chain.height)["miner"])
    chain.export("wine.qasm")
