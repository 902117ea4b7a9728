# A burst of requests reaches a FastAPI server. One has the database connection, and needs a thread to validate its
# response before it gives the connection back. Every thread is in another request, waiting for that connection. Both
# pools are made small, and the client is not in the job. The report must show that the handlers' threads wait for
# SQLAlchemy's pool, whose connection a request that needs a thread still has.
# Report: https://github.com/fastapi/fastapi/pull/12066
# expect: stall
# certainty: inferred
# advice: has not given them back | has not begun to answer it
# marks: 3
# says: pool|connection
# needs: fastapi uvicorn sqlalchemy
# matrix: only
import contextlib
import socket
import threading
import time
from typing import Annotated

import anyio.to_thread
import fastapi
import pydantic
import sqlalchemy
import sqlalchemy.orm
import uvicorn

import hang
import outside

engine = sqlalchemy.create_engine("sqlite:///runs.db", pool_size=1, max_overflow=0, pool_timeout=3600)
turn = threading.Lock()


class Run(pydantic.BaseModel):
    loss: float


def database():
    with sqlalchemy.orm.Session(engine) as db:
        yield db


@contextlib.asynccontextmanager
async def lifespan(_):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    hang.suspect()  # The request that has the connection is a task of this thread.
    yield


app = fastapi.FastAPI(lifespan=lifespan)


@app.get("/best", response_model=Run)
def best(db: Annotated[sqlalchemy.orm.Session, fastapi.Depends(database)]):
    with turn:  # Only settles which requests write a mark.
        if engine.pool.checkedout():
            hang.suspect()
        else:
            db.connection()
            time.sleep(0.5)
    return {"loss": db.scalar(sqlalchemy.text("select 0.25"))}


def send_burst(address):
    connections = [socket.create_connection(address) for _ in range(6)]
    for connection in connections:
        connection.sendall(b"GET /best HTTP/1.1\r\nHost: localhost\r\n\r\n")
    for connection in connections:
        connection.recv(4096)


listener = socket.create_server(("127.0.0.1", 0))
address = listener.getsockname()
outside.start(send_burst, address, close=listener)
uvicorn.Server(uvicorn.Config(app)).run([listener])
