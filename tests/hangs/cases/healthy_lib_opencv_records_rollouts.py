# A child process records a policy's rollouts with OpenCV, at the simulator's real-time rate. The parent only joins it.
# expect: healthy
# progress: moving
# marks: 1
# needs: cv2
# matrix: only
import multiprocessing
import time

import cv2
import numpy

import hang


def record(episode):
    random = numpy.random.default_rng(episode)
    video = cv2.VideoWriter(f"episode-{episode}.avi", cv2.VideoWriter_fourcc(*"MJPG"), 25, (320, 240))
    assert video.isOpened()
    if episode == 0:
        hang.steady()
    for _ in range(25 * 22):
        video.write(random.integers(256, size=(240, 320, 3), dtype="uint8"))
        time.sleep(1 / 25)
    video.release()


if __name__ == "__main__":
    for episode in range(3):
        recorder = multiprocessing.get_context("spawn").Process(target=record, args=(episode,))
        recorder.start()
        recorder.join()
