"""The memory that `run` takes for long answers with their log-probabilities."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.rig import IN_FLIGHT
from tests.support.project import COMMAND
from tests.support.wire import event

TOKENS = 4_000
CASES = [(256, 0), (96, 5), (32, 20)]  # jobs, and top_logprobs: several times what fits at once


def logprobs(rig):
    for jobs, others in CASES:
        with _server(_stream(others)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            rig.environment["LLM_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
            db = rig.database("SQLite")
            asked = ["--set", "logprobs=true", "--set", f"top_logprobs={others}"]
            flags = ["--model", "m", "--max-tokens", 2 * TOKENS, "--batch", "bench", *asked]
            rig.time(COMMAND, "submit", rig.jobs(jobs), "--db", db, *flags)
            timing = rig.run(db)
            server.shutdown()
        what = f"run {jobs} answers of {TOKENS:,} tokens, with logprobs and {others} top_logprobs"
        yield what, f"{timing.megabytes:.0f} MB"


def _stream(others):
    def scored(n):
        return {"token": f" word{n}", "logprob": -n / 7, "bytes": [32, 119, 111, 114, 100]}

    token = scored(1) | {"top_logprobs": [scored(n) for n in range(others)]}
    choice = {"delta": {"content": " word1"}, "logprobs": {"content": [token]}}
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    return event({"choices": [choice]}) * TOKENS + event(last)


def _server(stream):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(stream)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = IN_FLIGHT

    return Server(("127.0.0.1", 0), Handler)
