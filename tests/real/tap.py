"""A relay to a server that lets a test step in while a reply is on its way."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Tap(socketserver.ThreadingTCPServer):
    """Passes bytes both ways, and sets `heard` once the server has said `word`."""

    daemon_threads = True

    def __init__(self, port, word):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.heard = threading.Event()
        self._upstream = ("127.0.0.1", port)
        self._word = word.encode()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _address):
        said = b""
        with suppress(ConnectionError), socket.create_connection(self._upstream) as server:
            while True:
                sender = select.select([client, server], [], [])[0][0]
                if not (data := sender.recv(65536)):
                    return
                (client if sender is server else server).sendall(data)
                said += data if sender is server else b""
                if self._word in said:
                    self.heard.set()

    def close(self):
        self.shutdown()
        self.server_close()
