#!/usr/bin/env python3
"""Does the main job with an installed crawlgate, over HTTPS and with no config.

It runs on any system that has Python 3.11, Node and OpenSSL 3. Its one site is on loopback.
"""

import argparse
import http.server
import itertools
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

DELAY = 2
ROBOTS = f"User-agent: *\nDisallow: /private\nCrawl-delay: {DELAY}\n"

# Each script's time-out is shorter than its wait, so only an adapter gets it every page.
SCRIPTS = {
    "scrape.py": """
import sys, urllib.error, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, timeout=1.2).status)
    except urllib.error.HTTPError as refusal:
        print(refusal.code)
""",
    "scrape.mjs": """
for (const url of process.argv.slice(2)) {
  const answer = await fetch(url, { signal: AbortSignal.timeout(1200) });
  await answer.text();
  console.log(answer.status);
}
""",
    "echo.py": """
import sys
print(input(), *sys.argv[1:], sep="|")
print("on stderr", file=sys.stderr)
sys.exit(7)
""",
    "wait.py": """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
print("ready", flush=True)
time.sleep(30)
""",
}


class Site(http.server.ThreadingHTTPServer):
    """An HTTPS site that notes when each page was asked for."""

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Page)
        self.pages: list[tuple[str, float]] = []
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.root = folder / "root.pem"
        new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        for words in [
            "-subj /CN=root -keyout root.key -out root.pem",
            (
                "-subj /CN=site -keyout site.key -out site.pem -CA root.pem -CAkey root.key"
                " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
            ),
        ]:
            subprocess.run(f"{new} {words}".split(), cwd=folder, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "site.pem", folder / "site.key")
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Page(http.server.BaseHTTPRequestHandler):
    server: Site
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.path != "/robots.txt":
            self.server.pages.append((self.path, time.monotonic()))
        body = (ROBOTS if self.path == "/robots.txt" else "a page").encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


@dataclass
class User:
    """Someone with the command, the scripts, and no state yet."""

    command: list[str]
    folder: Path
    site: Site

    def start(self, *args: str, prefix: tuple[str, ...] = ()) -> subprocess.Popen[str]:
        variables = {
            **os.environ,
            "CRAWLGATE_STATE_DIR": str(self.folder / "state"),
            "SSL_CERT_FILE": str(self.site.root),
            "XDG_CONFIG_HOME": str(self.folder),
        }
        words, pipe = [*prefix, *self.command, *args], subprocess.PIPE
        return subprocess.Popen(
            words, cwd=self.folder, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

    def run(self, *args: str, code: int = 0, prefix: tuple[str, ...] = ()) -> tuple[str, str]:
        process = self.start(*args, prefix=prefix)
        out, errors = process.communicate("typed\n", timeout=120)
        if process.returncode != code:
            sys.exit(f"{args} ended with {process.returncode}, not {code}:\n{out}{errors}")
        return out, errors

    def scrape(self, flags: list[str], script: list[str], paths: str, code: int = 0) -> list[str]:
        urls = [f"{self.site.url}/{path}" for path in paths.split()]
        return self.run("run", "--no-proxy=", *flags, "--", *script, *urls, code=code)[0].split()


def expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        sys.exit(f"FAILED: {what}: {seen!r}, not {wanted!r}")
    print(f"ok: {what}")


def check_scraping(user: User, python: str, node: str) -> None:
    with_python, with_node = [python, "scrape.py"], [node, "scrape.mjs"]
    for script, paths in [(with_python, "a private b"), (with_node, "c private d")]:
        statuses = user.scrape(["--cache=1h"], script, paths)
        expect(f"{script[1]} waits for its pages", statuses, ["200", "403", "200"])
    expect("a rerun gets its pages", user.scrape(["--cache=1h"], with_python, "a b"), ["200"] * 2)
    paths_seen, times = zip(*user.site.pages)
    expect("the site saw each allowed page once", paths_seen, ("/a", "/b", "/c", "/d"))
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    expect("no gap was short", [gap for gap in gaps if gap < DELAY], [])
    hosts = json.loads(user.run("report", "--format", "json")[0])["hosts"]
    expect("the record has the host", len(hosts), 1)
    statuses = user.scrape(["--no-adapters"], with_python, "e f", code=1)
    expect("with no adapter, a page is lost", len(statuses) < 2, True)


def check_launching(user: User, python: str, npm: str) -> None:
    out, errors = user.run("run", "--", python, "echo.py", 'a "b" &c', "", code=7)
    expect("stdin, arguments, stdout and the exit code pass", out, 'typed|a "b" &c|\n')
    expect("stderr passes", "on stderr" in errors, True)
    out, _ = user.run("run", "--", npm, "--version")
    expect("npm is found as a shell finds it", bool(re.search(r"^\d+\.", out, re.MULTILINE)), True)


def check_signals(user: User, python: str) -> None:
    process = user.start("run", "--", python, "wait.py")
    expect("the command starts", process.stdout and process.stdout.readline(), "ready\n")
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=20)
    expect("SIGTERM reaches the command", process.returncode, 9)
    terminal = Path(__file__).resolve().parent.parent / "tests/clients/on_a_terminal.py"
    screen, _ = user.run("run", "--", prefix=(sys.executable, str(terminal), "/usr/bin/env"))
    expect("Ctrl-C reaches it once", "read hello, interrupts: 1" in screen, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the scripts' Python")
    parser.add_argument("--node", default="node", help="the scripts' Node")
    parser.add_argument("--npm", default="npm", help="npm, which is a batch file on Windows")
    parser.add_argument("--no-signals", action="store_true", default=os.name == "nt")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what starts crawlgate")
    options = parser.parse_args()
    if not options.command:
        parser.error("name the command that starts crawlgate")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in SCRIPTS.items():
            (folder / name).write_text(text, encoding="utf-8")
        user = User(options.command, folder, Site(folder))
        print(user.run("--version")[0], end="")
        check_scraping(user, options.python, options.node)
        check_launching(user, options.python, options.npm)
        if not options.no_signals:
            check_signals(user, options.python)


if __name__ == "__main__":
    main()
