"""Passes sentences through a scorer that runs as a command, one line at a time, while a thread copies its errors."""

import json
import subprocess
import sys
import threading
import time

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])


def score_lines():
    for line in sys.stdin:
        words = json.loads(line)["text"].split()
        time.sleep(PAUSE)
        print("scoring", words * 400, file=sys.stderr)
        sys.stdout.write(json.dumps({"score": len(set(words)) / len(words)}) + "\n")
        sys.stdout.flush()


def copy_errors(stream):
    with open("scorer.log", "w") as log:
        for message in stream:
            log.write(message)


def main():
    command = [sys.executable, *sys.argv, "--score"]
    scorer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    threading.Thread(target=copy_errors, args=(scorer.stderr,), daemon=True).start()
    for number in range(STEPS):
        scorer.stdin.write(json.dumps({"text": f"this is sentence {number}"}) + "\n")
        scorer.stdin.flush()
        reply = json.loads(scorer.stdout.readline())
        print("sentence", number, reply["score"])
    scorer.stdin.close()
    scorer.wait()


if __name__ == "__main__":
    if "--score" in sys.argv:
        score_lines()
    else:
        main()
