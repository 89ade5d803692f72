"""An interpreter that is restored from a memory image computes what its original does.

Each workload sets up its data, and then has a step that allocates and frees heavily. The original
runs the step several times after the image is made, and so does each kind of restored copy: a new
sandbox that maps the image, a child of that, that child after a stop, and a private copy.
"""

import pytest
from selection import CONDA

pytestmark = [pytest.mark.users("either"), pytest.mark.needs("linux")]

STEPS = "[digest(step(round)) for round in (1, 2, 3)]"
PRELUDE = """
import ctypes, gc, hashlib
def digest(value):
    gc.collect(); ctypes.CDLL(None).malloc_trim(0)
    return hashlib.sha1(repr(value).encode()).hexdigest()[:12]
"""

PLAIN = {
    "malloc": """
import mmap, zlib
libc = ctypes.CDLL(None); libc.calloc.restype = ctypes.c_void_p
buffers = [bytearray([n % 255 + 1]) * (n * 20011) for n in range(40)]
words = {n: str(n) * 9 for n in range(100000)}
private = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE); private.write(b'p' * (1 << 20))
shared = mmap.mmap(-1, 1 << 30); shared[5 << 20] = 7
def step(round):
    for each in buffers[round::3]: each += each[:300000] * 3
    for each in buffers[round + 1::5]: del each[len(each) // 3:]; each += b'x' * 500000
    del buffers[round::7]
    for n in range(round, 100000, 4): del words[n]
    zeros = [ctypes.string_at(libc.calloc(size, 1), size).count(0) for size in (99, 99999, 999999)]
    private.madvise(mmap.MADV_DONTNEED, round << 18, 1 << 16); private.resize((2 + round) << 20)
    return [zlib.crc32(each) for each in (*buffers, private)], zeros, words, shared[5 << 20]
""",
    # What only looks like one of malloc's chunks must not be mapped as one.
    "false chunk": """
import mmap, struct, zlib
private = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)
private.write(struct.pack('QQ', 0, (1 << 20) + 2).ljust(1 << 20, b'p'))
def step(round):
    private.madvise(mmap.MADV_DONTNEED, round << 18, 1 << 16)
    return zlib.crc32(private)
""",
    "sqlite": """
import sqlite3
db = sqlite3.connect(':memory:'); db.execute('create table t (n, text)')
db.executemany('insert into t values (?, ?)', ((n, str(n) * 30) for n in range(40000)))
def step(round):
    db.execute('delete from t where n % 5 = ?', [round])
    db.execute('insert into t select n * 7, upper(text) || n from t where n % 3 = 0')
    db.commit(); db.execute('vacuum')
    return db.execute('select n % 97, sum(n), max(text) from t group by 1').fetchall()
""",
    "threads": """
import concurrent.futures, threading, time, zlib
pool, local = concurrent.futures.ThreadPoolExecutor(4), threading.local()
def churn(n):
    local.kept = [bytes([n]) * size for size in range(1000, 400000, 9000)]
    return zlib.crc32(b''.join(local.kept) + bytes(n * 9999))
def spin():
    while True: assert churn(9) == nine; time.sleep(0.02)
nine = churn(9); busy = threading.Thread(target=spin, daemon=True); busy.start()
def step(round):
    return list(pool.map(churn, range(round, 40))), busy.is_alive()
""",
    "asyncio": """
import asyncio, threading
loop = asyncio.new_event_loop(); threading.Thread(target=loop.run_forever, daemon=True).start()
def call(coroutine): return asyncio.run_coroutine_threadsafe(coroutine, loop).result(30)
async def echo(reader, writer):
    writer.write((await reader.readexactly(300000))[::-1]); await writer.drain(); writer.close()
async def ask(n):
    reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
    writer.write(bytes([n, 1, 2]) * 100000); reply = await reader.read(); writer.close()
    return hash(reply)
async def ask_all(round): return await asyncio.gather(*map(ask, range(round, 12)))
listener = call(asyncio.start_server(echo, '127.0.0.1', 0))
def step(round): return call(ask_all(round))
""",
    "numpy": """
import numpy as np
rng = np.random.default_rng(1)
arrays = [rng.integers(0, 99, size) for size in range(1000, 900000, 60000)]
def step(round):
    for each in arrays[round::2]: each.resize(each.size * 2, refcheck=False); each += 1
    del arrays[round::5]
    arrays.append(np.zeros(500000, int) + rng.integers(0, 9, 500000))
    square = rng.integers(0, 9, (300, 300)).astype(float)
    return [int(np.sort(each)[::7].sum()) for each in arrays], (square @ square).sum()
""",
    "pandas": """
import numpy as np, pandas as pd
frame = pd.DataFrame({'n': np.arange(200000), 'key': np.arange(200000) % 101})
frame['text'] = frame.n.astype(str)
def step(round):
    global frame
    frame = pd.concat([frame[frame.n % 4 != round], frame.iloc[::5]]).sort_values(['text', 'n'])
    return frame.groupby('key').agg({'n': 'sum', 'text': 'nunique'}).to_csv()
""",
}

LIBRARIES = {
    "polars": """
import polars as pl
def make(size): return pl.select(n=pl.int_range(size)).with_columns(key=pl.col.n * 7919 % 1009, text=pl.col.n.cast(str))
frames = [make(size) for size in range(100000, 900000, 150000)]
def step(round):
    import time
    del frames[round]; time.sleep(1.2)  # until jemalloc has purged the pages
    frames.append(make(700000).with_columns(pl.when(pl.col.n % 3 > 0).then(pl.col.n)))
    joined = pl.concat(frames).join(make(300000), on='text', how='left')
    sums = joined.group_by('key').agg(pl.col.n.sum(), pl.col.n_right.null_count())
    return sums.sort('key').rows(), pl.zeros(3000000, pl.Int64, eager=True).sum()
""",
    **{
        f"pyarrow-{pool}": f"""
import numpy as np, pyarrow as pa, pyarrow.compute as pc
pa.set_memory_pool(pa.{pool}_memory_pool())
def make(size):
    n = pc.add(pa.array(np.arange(size)), 1)
    return pa.table({{'n': n, 'key': pc.bit_wise_and(n, 255), 'text': pc.cast(n, 'string')}})
tables = [make(size) for size in range(100000, 900000, 150000)]
def step(round):
    del tables[round]; pa.default_memory_pool().release_unused(); tables.append(make(600000))
    sums = pa.concat_tables(tables).group_by('key').aggregate([('n', 'sum'), ('text', 'max')])
    return sums.sort_by('key').to_pylist()
"""
        for pool in ("jemalloc", "mimalloc", "system")
    },
    "duckdb": """
import duckdb
db = duckdb.connect(config={'threads': 4})
db.execute('create table t as select range n, range::text as text from range(1000000)')
def step(round):
    db.execute(f'create or replace table t as from t where n % 5 != {round} union all from t where n % 7 = 0')
    return db.sql('select n % 97, sum(b.n), count(distinct text) from t join t b using (n, text) group by 1 order by 1').fetchall()
""",
    "scikit-learn": """
import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
points = np.random.default_rng(1).normal(size=(20000, 8)); labels = points.sum(1) > 0
forest = RandomForestClassifier(2, warm_start=True, n_jobs=2, random_state=1)
def step(round):
    forest.n_estimators += 2
    centers = KMeans(5, n_init=1, max_iter=9, random_state=round).fit(points).cluster_centers_
    return centers.round(6).tolist(), forest.fit(points, labels).predict(points[:999] + 0.1).tolist()
""",
    "torch": """
import torch
torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(300, 900), torch.nn.ReLU(), torch.nn.Linear(900, 1))
optimizer = torch.optim.Adam(model.parameters())
def step(round):
    for _ in range(3):
        batch = torch.randn(1000 + 300 * round, 300); optimizer.zero_grad()
        loss = (model(batch) - batch.sum(1, True)).square().mean(); loss.backward(); optimizer.step()
    return loss.item(), torch.zeros(1 << 22).sum().item()
""",
}


def compare(start_server, workload):
    def run(code, sandbox_id):
        result = server.python(code, sandbox_id=sandbox_id, wait_s=55, timeout_s=55)
        assert (result["status"], result["state"]) == ("ok", "kept"), result
        return result.get("result")

    def clone(source, name):
        server.call("snapshot", name=name, sandbox_id=source)
        assert server.call("create_sandbox", from_snapshot=name, name=name)["variables"]

    server = start_server()
    server.call("create_sandbox", name="original")
    run(f"{PRELUDE}{workload}\nstep(0);", "original")
    clone("original", "child")
    clone("child", "grandchild")
    clone("grandchild", "stopped")
    expected = run(STEPS, "original")
    assert run(STEPS, "child") == expected
    assert run(STEPS, "grandchild") == expected
    server.close()

    server = start_server()
    assert run(STEPS, "stopped") == expected
    restored = server.call("snapshot", action="restore", name="child", sandbox_id="original")
    assert restored["state"] == "rolled_back"
    assert run(STEPS, "original") == expected


@pytest.mark.parametrize("name", PLAIN)
def test_restored_workloads_match_the_original(serve, name):
    compare(serve, PLAIN[name])


@pytest.mark.parametrize("name", [pytest.param(name, marks=CONDA) for name in LIBRARIES])
def test_restored_libraries_match_the_original(serve_with, name):
    compare(lambda: serve_with("data-python"), LIBRARIES[name])
