"""A real llama.cpp server with a tiny model, on loopback. Run as a module, it only downloads."""

import fcntl
import http.client
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "batchrunner"
MODEL = "SmolLM2-135M-Instruct"

_WEIGHTS = CACHE / f"{MODEL}-Q8_0.gguf"
_PREFIX = CACHE / "llama.cpp"
_INSTALLED = _PREFIX / "installed"  # a conda folder cannot be built aside and renamed
_SCRATCH = CACHE / "downloads"
_CONDA_PACKAGE = "llama.cpp=9222=cpu*"
_CONVERTER_PACKAGES = ("gguf==0.19.0", "huggingface_hub==2.8.0")
_START_TIMEOUT = 120


class Unavailable(Exception):
    """No real server can be had here. The message says why."""


def download() -> None:
    """Fetch what the cache lacks. A step counts only once it has ended, so any may be cut short."""
    needs_program, needs_weights = _program() is None, not _WEIGHTS.exists()
    if needs_program and not shutil.which("micromamba"):
        raise Unavailable("neither llama-server nor micromamba is on PATH")
    if not (needs_program or needs_weights):
        return
    print(f"Downloading, once, into {CACHE}:")
    if needs_program:
        print("  llama.cpp from conda-forge, through micromamba (200 MB; 1 GB unpacked)")
    if needs_weights:
        print(f"  {MODEL} from huggingface.co (270 MB; 145 MB are kept)")
        print("  gguf and huggingface_hub from PyPI, to convert it (about 30 MB; not kept)")
    sys.stdout.flush()

    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another checkout may be at the same work
        if _program() is None:
            _install_program()
        if not _WEIGHTS.exists():
            _build_weights()
        shutil.rmtree(_SCRATCH, ignore_errors=True)


class Server:
    """It runs on one thread. `exact` gives the same tokens however a prompt was split, slowly."""

    def __init__(
        self,
        log: Path,
        *,
        context: int = 2048,
        slots: int = 1,
        exact: bool = False,
        key: str | None = None,
    ) -> None:
        program = _program()
        if program is None or not _WEIGHTS.exists():
            raise Unavailable("nothing is downloaded yet: run `python -m scripts.llama`")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.key = key or secrets.token_hex(16)
        self._log = log
        self._command = [program, "--model", str(_WEIGHTS), "--alias", MODEL, "--temp", "0"]
        self._command += ["--host", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--threads", "1", "--parallel", str(slots), "--ctx-size", str(context)]
        self._command += ["--ubatch-size", "1"] if exact else []
        # As a variable, the cache's size is ignored by releases too old to know it.
        self._environment = os.environ | {"LLAMA_API_KEY": self.key, "LLAMA_ARG_CACHE_RAM": "0"}
        self.start()

    @property
    def variables(self) -> dict[str, str]:
        """What makes this server batchrunner's endpoint `default`."""
        return {"LLM_BASE_URL": self.url, "LLM_API_KEY": self.key, "LLM_MODEL": MODEL}

    def start(self) -> None:
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            deadline = time.monotonic() + _START_TIMEOUT
            while not self._is_ready():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise Unavailable(f"llama-server did not start: see {self._log}")
                time.sleep(0.1)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self._process.kill()  # asked to terminate, it can hang on an open stream
        self._process.wait()

    def _is_ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as client:
                client.request("GET", "/health")
                return client.getresponse().status == 200
        except OSError:
            return False


def _program() -> str | None:
    cached = str(_PREFIX / "bin" / "llama-server") if _INSTALLED.exists() else None
    return shutil.which("llama-server") or cached


def _install_program() -> None:
    shutil.rmtree(_PREFIX, ignore_errors=True)
    create = ["micromamba", "create", "--quiet", "--yes"]
    folders = ["--root-prefix", str(_SCRATCH / "conda"), "--prefix", str(_PREFIX)]
    source = ["--override-channels", "--channel", "conda-forge", _CONDA_PACKAGE]
    step("installing llama.cpp", *create, *folders, *source)
    _INSTALLED.touch()


def _build_weights() -> None:
    venv, unfinished = _SCRATCH / "venv", _SCRATCH / "model.gguf"
    python, converter = venv / "bin" / "python", Path(__file__).with_name("to_gguf.py")
    install = ["-m", "pip", "install", "--quiet", "--no-compile", *_CONVERTER_PACKAGES]
    step("creating the converter's environment", sys.executable, "-m", "venv", "--clear", venv)
    step("installing the converter", python, *install)
    step("fetching and converting the model", python, converter, _SCRATCH / "model", unfinished)
    unfinished.replace(_WEIGHTS)


def step(doing: str, *command: str | Path) -> None:
    print(f"... {doing}", flush=True)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        last_words = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise Unavailable(f"{doing} failed ({last_words or f'exit status {done.returncode}'})")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    try:
        download()
    except Unavailable as why:
        sys.exit(f"No real server: {why}.")
