"""Tokenizes files with multiprocessing.Pool, and keeps a total in shared memory."""

import multiprocessing
import sys
import time

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])
shared = {}


def set_up(total):
    shared["total"] = total
    shared["vocabulary"] = {letter: number for number, letter in enumerate("abcdefgh ")}


def tokenize(number):
    time.sleep(PAUSE * 3)
    tokens = [shared["vocabulary"][letter] for letter in "a bad egg had a face " * (number % 7 + 1)]
    with shared["total"].get_lock():
        shared["total"].value += len(tokens)
    return number, tokens


def main():
    total = multiprocessing.Value("q", 0)
    with multiprocessing.Pool(3, set_up, (total,)) as pool:
        for number, tokens in pool.imap_unordered(tokenize, range(STEPS)):
            print("file", number, len(tokens))
    print(total.value)


if __name__ == "__main__":
    main()
