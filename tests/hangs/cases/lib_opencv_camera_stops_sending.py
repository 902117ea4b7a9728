# A network camera stops sending but keeps its connection open. The thread that grabs frames stays inside OpenCV, and
# the detector waits for the next frame. The read timeout is off, and the camera is not in the job. The report must show
# that the grabbing thread waits in VideoCapture.read for a silent stream, so it needs a timeout and a reconnection.
# Report: https://github.com/ultralytics/yolov5/issues/3129
# expect: stall
# certainty: inferred
# advice: has stopped sending
# marks: 2
# needs: cv2
# matrix: only
import os
import queue
import signal
import socket
import threading
import time

import cv2
import numpy

import hang
import outside

FRAMES = 40
os.environ["no_proxy"] = "*"


def run_camera(listener):
    viewer, _ = listener.accept()
    viewer.recv(4096)
    viewer.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
    for n in range(FRAMES):
        picture = cv2.imencode(".jpg", numpy.full((120, 160, 3), n, numpy.uint8))[1].tobytes()
        viewer.sendall(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(picture))
        viewer.sendall(picture + b"\r\n")
        time.sleep(0.02)
    signal.pause()


def start_camera():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        outside.start(run_camera, listener)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/video.mjpg"


def grab(address):
    capture = cv2.VideoCapture(address, cv2.CAP_FFMPEG, [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 0, cv2.CAP_PROP_N_THREADS, 1])
    grabbed = 0
    while capture.isOpened():
        if grabbed == FRAMES:
            hang.culprit()
        _, frame = capture.read()
        frames.put(frame)
        grabbed += 1


frames = queue.Queue(4)
threading.Thread(target=grab, args=(start_camera(),), daemon=True).start()
hang.waiter()
while True:
    print(frames.get().mean())
