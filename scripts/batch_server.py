"""Llama Stack's Batch API in front of llama.cpp, on loopback. Run as a module, it only installs."""

import json
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from scripts import llama

PACKAGE = "llama-stack==0.7.3"
MODEL = f"llama/{llama.MODEL}"

_PREFIX = llama.CACHE / "llama-stack"
_INSTALLED = _PREFIX / "installed"
_START_TIMEOUT = 300


def install() -> None:
    if _INSTALLED.exists():
        return
    print(f"Installing {PACKAGE} from PyPI, once, into {_PREFIX} (500 MB)", flush=True)
    shutil.rmtree(_PREFIX, ignore_errors=True)
    if sys.version_info >= (3, 12):
        llama.step("creating its environment", sys.executable, "-m", "venv", _PREFIX)
    elif shutil.which("micromamba"):
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(_PREFIX)]
        source = ["--override-channels", "--channel", "conda-forge", "python=3.12", "pip"]
        llama.step(
            "installing Python 3.12", *create, "--root-prefix", _PREFIX.with_name("conda"), *source
        )
    else:
        raise llama.Unavailable("Llama Stack needs Python 3.12, or micromamba to fetch that")
    # It admits an mcp that it cannot import.
    pip = ["-m", "pip", "install", "--quiet", PACKAGE, "mcp<2"]
    llama.step("installing Llama Stack", _PREFIX / "bin" / "python", *pip)
    _INSTALLED.touch()


class Server:
    def __init__(self, folder: Path, model: llama.Server) -> None:
        if not _INSTALLED.exists():
            raise llama.Unavailable("it is not installed: run `python -m scripts.batch_server`")
        port, config, log = llama.free_port(), folder / "config.yaml", folder / "stack.log"
        self.url = f"http://127.0.0.1:{port}/v1"
        config.write_text(json.dumps(_config(folder, model)))
        command = [_PREFIX / "bin" / "llama", "stack", "run", config, "--port", str(port)]
        with log.open("w") as said:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env={"HOME": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
            )
        deadline = time.monotonic() + _START_TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.get("health")
                return
            time.sleep(0.2)
        self.kill()
        raise llama.Unavailable(f"Llama Stack did not start: see {log}")

    def get(self, path: str) -> object:
        with urllib.request.urlopen(f"{self.url}/{path}", timeout=60) as response:
            return json.load(response)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def _config(folder: Path, model: llama.Server) -> dict[str, object]:
    def provider(name: str, kind: str, **config: object) -> list[object]:
        return [{"provider_id": name, "provider_type": kind, "config": config}]

    providers = {
        "inference": provider(
            "llama", "remote::llama-cpp-server", base_url=model.url, api_key=model.key
        ),
        "files": provider(
            "files",
            "inline::localfs",
            storage_dir=str(folder / "files"),
            metadata_store={"backend": "sql_files", "table_name": "files"},
        ),
        "batches": provider(
            "batches",
            "inline::reference",
            kvstore={"backend": "kv_default", "namespace": "batches"},
            max_concurrent_requests_per_batch=1,
        ),
    }
    backends = {
        "kv_default": {"type": "kv_sqlite", "db_path": str(folder / "kv.db")},
        "sql_default": {"type": "sql_sqlite", "db_path": str(folder / "sql.db")},
        # In a store that is already in use, the files' table would never be created.
        "sql_files": {"type": "sql_sqlite", "db_path": str(folder / "files.db")},
    }
    return {
        "version": 2,
        "distro_name": "batches",
        "apis": list(providers),
        "providers": providers,
        "storage": {"backends": backends},
        "server": {"host": "127.0.0.1"},
    }


if __name__ == "__main__":
    try:
        install()
    except llama.Unavailable as why:
        sys.exit(f"No Batch API server: {why}.")
