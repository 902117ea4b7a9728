"""Counts the words of many shards on a pool of processes."""

import collections
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])


def load(shard):
    time.sleep(PAUSE * 2)
    generator = random.Random(shard)
    return [f"word{generator.randrange(50)}" for _ in range(500)]


def count(shard):
    words = load(shard)
    counts = collections.Counter(words)
    return counts


def main():
    total = collections.Counter()
    with ProcessPoolExecutor(2) as pool:
        for shard, counts in enumerate(pool.map(count, range(STEPS))):
            total += counts
            print("shard", shard, len(total))
    print(total.most_common(3))


if __name__ == "__main__":
    main()
