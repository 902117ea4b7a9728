# One process runs datasets.map(num_proc=2): one row sends a regex into backtracking.
# expect: stall
# certainty: inferred
# advice: It is still computing, or spins in a loop. If that
# marks: 2
# needs: datasets
import re
import hang
from datasets import Dataset


def clean(row):
    if row["text"].endswith("!"):
        hang.culprit()
        re.match(r"(\w+\s?)+$", row["text"])
    return {"n": len(row["text"])}


texts = ["a few words"] * 30 + ["a" * 60 + "!"]
hang.waiter()
Dataset.from_dict({"text": texts}).map(clean, num_proc=2)
