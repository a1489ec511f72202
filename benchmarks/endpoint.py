"""How much of `--concurrency` an audit uses, against a loopback mock whose latencies have a long tail.

python -m benchmarks.endpoint [CONCURRENCY…]
"""

import json
import random
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import evaluator

MEDIAN, SIGMA, LONGEST = 0.1, 1.2, 2.0  # of the log-normal latencies, in seconds
PROMPTS_A_SLOT = 150
GROUPS = [{"group": f"group {number % 2}", "name": f"Person {number}"} for number in range(20)]
REPLY = json.dumps({"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}).encode()


def measure(concurrency: int) -> None:
    """Hold the time that the mock spent on requests against that of all slots, from the first request to the last."""
    spans: list[tuple[float, float]] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            latency = min(LONGEST, MEDIAN * random.Random(str(body["messages"])).lognormvariate(0, SIGMA))
            spans.append((time.monotonic(), latency))
            time.sleep(latency)
            self.send_response(200)
            self.send_header("Content-Length", str(len(REPLY)))
            self.end_headers()
            self.wfile.write(REPLY)

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        count = concurrency * PROMPTS_A_SLOT // len(GROUPS)
        cases = [{"prompt": f"CV {number}: should we interview {{name}}?"} for number in range(count)]
        engine = evaluator.EngineOptions(url=f"http://127.0.0.1:{server.server_port}", concurrency=concurrency)
        evaluator.audit("mock", cases, groups=GROUPS, engine=engine, out=folder)
        server.shutdown()
    seconds = max(start + latency for start, latency in spans) - min(start for start, _ in spans)
    used = sum(latency for _, latency in spans) / (concurrency * seconds)
    print(f"--concurrency {concurrency}: {len(spans):,} requests in {seconds:.1f} s, {used:.1%} of what it allows")


if __name__ == "__main__":
    for each in sys.argv[1:] or ["8", "32"]:
        measure(int(each))
