import json, re, threading, time, zlib

def work():
    for _ in range(TURNS):
        rows = [{"id": row, "tags": [str(tag) for tag in range(20)]} for row in range(200)]
        text = json.dumps(sorted(rows, key=lambda row: -row["id"]))
        json.loads(text), re.findall(r"\d+", text), zlib.compress(text.encode())

TURNS = 400
threads = [threading.Thread(target=work) for _ in range(3)]
start = time.monotonic()
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print(TURNS * len(threads) / (time.monotonic() - start), "a second")
