# An experiment tracker finds no saved login and asks what to do. The job's output goes to a log, and its standard
# input is open but unattended, so nobody sees the question or answers it.
# expect: stall
# certainty: inferred
# advice: It has asked a question, on
# marks: 1
# says: standard input|stdin
from pathlib import Path

import hang


def start_tracking():
    if Path("tracker-settings").exists():
        return "online"
    hang.culprit()
    return input("No account is set up. Work [o]ffline or [s]ign in? ")


mode = start_tracking()
for step in range(100):
    print(mode, "loss", 1 / (1 + step))
