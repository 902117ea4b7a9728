# The server refuses connections, and the program tries again for ever, counting its rounds. It sleeps in a function
# that the handler calls, after the handler with the error in a variable, or in the handler: inside another except
# clause, or at the script's top level. Or a loop that counts rounds catches the error once some tries are used up.
# expect: stall
# certainty: inferred
# advice: It sleeps to try again after
# says: next try, after ConnectionRefusedError
# variants: helper kept nested script outer
# marks: 1
import itertools
import socket
import sys
import time

import hang


def rest():
    time.sleep(0.5)


def helper():
    for step in itertools.count():
        try:
            return socket.create_connection(("127.0.0.1", 9))
        except OSError:
            rest()


def kept():
    for step in itertools.count():
        try:
            return socket.create_connection(("127.0.0.1", 9))
        except OSError as error:
            last = error
        print(last, file=sys.stderr)
        time.sleep(0.5)


def nested():
    try:
        open("last.ckpt").close()
    except FileNotFoundError:
        while True:
            try:
                return socket.create_connection(("127.0.0.1", 9))
            except OSError:
                time.sleep(0.5)


def twice():
    for left in (1, 0):
        try:
            return socket.create_connection(("127.0.0.1", 9))
        except OSError:
            time.sleep(0.5)
            if not left:
                raise


def outer():
    for step in itertools.count():
        try:
            return twice()
        except OSError:
            pass


hang.culprit(line=False)
while sys.argv[1] == "script":
    try:
        socket.create_connection(("127.0.0.1", 9))
    except OSError:
        time.sleep(0.5)
globals()[sys.argv[1]]()
