"""Mock sites on one address, told apart by name. They note what reaches them, and when."""

import http.server
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass

CRAWL_DELAY = 1.2
RULES = f"User-agent: *\nCrawl-delay: {CRAWL_DELAY}\nDisallow: /private/\n"
LONG_DELAY = 5
SILENCE = 20
FEED = (
    "<rss version='2.0'><channel><title>t</title><item><title>news</title></item></channel></rss>"
)
NAMES = ["*.site.test", "api.github.com", "api.openai.com", "bucket.s3.amazonaws.com"]


@dataclass
class Visit:
    host: str
    path: str
    via: str | None
    at: float
    header_names: list[str]
    method: str


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024  # the HTTP Request node opens a connection for every item at once


class Sites:
    def __init__(self, address, folder):
        self.visits = []
        self.root = folder / "sites-root.pem"
        context = self._make_certificates(folder)
        for port in (80, 443):
            server = Server((address, port), self._handler())
            if port == 443:
                server.socket = context.wrap_socket(
                    server.socket, server_side=True, do_handshake_on_connect=False
                )
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def pages(self, host):
        return [v for v in self.visits if v.host == host and v.path != "/robots.txt"]

    def _handler(self):
        visits = self.visits

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                host = self.headers["Host"].removesuffix(":443")
                names = [name.lower() for name in self.headers]
                via, now = self.headers["Via"], time.monotonic()
                visits.append(Visit(host, self.path, via, now, names, self.command))
                if self.path == "/silent":
                    time.sleep(SILENCE)
                status, text = answer(host, self.path)
                self.send_response(status)
                self.send_header("Content-Length", len(text))
                self.end_headers()
                self.wfile.write(text.encode())

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.do_GET()

            def log_message(self, *_):
                pass

        return Handler

    def _make_certificates(self, folder):
        new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        names = ",".join(f"DNS:{name}" for name in NAMES)
        leaf = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        signer = f"-CA {self.root.name} -CAkey root.key"
        for command in [
            f"{new} -subj /CN=root -keyout root.key -out {self.root.name}",
            f"{new} -subj /CN=sites -keyout sites.key -out sites.pem {signer} {leaf}",
        ]:
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "sites.pem", folder / "sites.key")
        return context


def answer(host, path):
    if path != "/robots.txt":
        return 200, FEED if path.endswith("feed") else f"page {path}"
    if host.endswith("amazonaws.com"):
        return 403, ""
    if host.startswith("slow"):
        return 200, f"User-agent: *\nCrawl-delay: {LONG_DELAY}\n"
    if host.startswith("down"):
        return 500, ""
    if host.startswith("locked"):
        return 401, ""
    if host.startswith(("api.github.com", "closed")):
        return 200, "User-agent: *\nDisallow: /\n"
    return 200, RULES
