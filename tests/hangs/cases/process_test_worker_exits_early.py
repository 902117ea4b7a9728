# A test harness sends each test to long-lived workers and collects their answers from queues. One worker exits while it
# sets itself up, and the harness waits for its answer.
# After https://github.com/pytorch/pytorch/pull/171972
# expect: abandoned
# certainty: inferred
# advice: A queue does not notice that
# marks: 2
import multiprocessing
import sys

import hang


def serve(index, tests, answers):
    if index == 1:
        hang.gone()
        sys.exit(75)
    while (test := tests.get()) is not None:
        answers.put(test)


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    links = [(context.Queue(), context.Queue()) for _ in range(2)]
    workers = [context.Process(target=serve, args=(i, *link), daemon=True) for i, link in enumerate(links)]
    for worker in workers:
        worker.start()
    for tests, _ in links:
        tests.put("test_broadcast")
    hang.waiter()
    for _, answers in links:
        print(answers.get())
