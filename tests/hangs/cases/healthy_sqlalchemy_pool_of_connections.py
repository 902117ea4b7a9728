# Sixteen threads share SQLAlchemy's two connections, and each keeps one for a second while it reads. The last waits for
# a connection for several thresholds, while the connections change hands.
# expect: healthy
# marks: 1
# needs: sqlalchemy
# matrix: only
import concurrent.futures
import time

import sqlalchemy

import hang

engine = sqlalchemy.create_engine("sqlite:///runs.db", pool_size=2, max_overflow=0, pool_timeout=600)


def summarise(run):
    with engine.connect() as connection:
        time.sleep(1)  # Stands for a slow database.
        return connection.scalar(sqlalchemy.text("select :run"), {"run": run})


with concurrent.futures.ThreadPoolExecutor(16) as pool:
    hang.steady()
    while True:
        total = sum(pool.map(summarise, range(16)))
