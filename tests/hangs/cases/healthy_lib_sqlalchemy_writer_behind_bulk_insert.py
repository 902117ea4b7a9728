# A thread fills an SQLite table of training pairs in one long statement, and the database file grows. The main thread
# wants to record a note meanwhile, and SQLite's busy handler sleeps and tries the lock again until the commit.
# expect: healthy
# marks: 1
# needs: sqlalchemy
# matrix: only
import threading

import sqlalchemy

import hang

FILL = """
    insert into pairs
    with recursive samples(n) as (select 1 union all select n + 1 from samples where n < 20000000)
    select n, n * 7919 % 100003 from samples where n % 100 = 0
"""
engine = sqlalchemy.create_engine("sqlite:///pairs.db", connect_args={"timeout": 600})


def fill(locked):
    with engine.begin() as connection:
        connection.exec_driver_sql("pragma cache_size = 16")
        connection.exec_driver_sql("insert into notes values ('filling')")
        locked.set()
        connection.exec_driver_sql(FILL)


with engine.begin() as connection:
    connection.exec_driver_sql("create table pairs (anchor, negative)")
    connection.exec_driver_sql("create table notes (text)")
hang.steady()
for part in range(40):
    filler = threading.Thread(target=fill, args=(locked := threading.Event(),))
    filler.start()
    locked.wait()
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("insert into notes values (:text)"), {"text": f"part {part}"})
    filler.join()
