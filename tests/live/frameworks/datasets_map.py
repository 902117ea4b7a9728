"""Maps a dataset in this process and then on two workers, whose shards take longer than the default threshold."""

import time

import datasets


def measure(row, pause):
    time.sleep(pause)
    return {"length": len(row["text"])}


if __name__ == "__main__":
    rows = datasets.Dataset.from_dict({"text": [f"row {n}" for n in range(480)]})
    rows.map(measure, fn_kwargs={"pause": 0.005})
    rows.map(measure, fn_kwargs={"pause": 0.05}, num_proc=2)
