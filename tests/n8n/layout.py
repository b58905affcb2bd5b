"""deploy/compose.yaml's layout: this namespace is the outside, and n8n gets a closed one.

The config, n8n's variables and address, and the commands of the other services all come from
deploy/. It must run as the first process of its own namespaces, so that all ends with it.
"""

import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

from sites import Sites
from workflows import all_workflows

DEPLOY = Path(__file__).parents[2] / "deploy"
GATE_ADDRESS = "172.30.93.128"
# Reserved for benchmarks (RFC 2544). crawlgate takes it for a public address, as a site's is.
SITES_ADDRESS = "198.18.0.1"
# In NO_PROXY, for comparisons. n8n reaches it only while a test opens the network.
DIRECT_HOST = "direct.site.test"
# None of these has to do with crawlgate, but for the one that lets a Code node try to go direct.
REHEARSAL_ONLY = {
    "N8N_DIAGNOSTICS_ENABLED": "false",
    "N8N_VERSION_NOTIFICATIONS_ENABLED": "false",
    "N8N_TEMPLATES_ENABLED": "false",
    "NODE_FUNCTION_ALLOW_BUILTIN": "http",
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(command, **options):
    words = command.split() if isinstance(command, str) else command
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


class Layout:
    def __init__(self, folder, crawlgate, node_bin, n8n):
        assert os.getpid() == 1, "start this with tests/n8n/run"
        self.folder = folder
        self.services = json.loads(os.environ["COMPOSE"])["services"]
        self._make_networks()
        self.sites = Sites(SITES_ADDRESS, folder)
        self._start_crawlgate(crawlgate)
        self._start_n8n(node_bin, n8n)
        self._start(["socat", *self.services["entrance"]["command"]], "entrance")

    def call(self, workflow, *urls):
        """The status and the items, by way of the entrance."""
        body, kind = json.dumps({"urls": urls}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:5678/webhook/{workflow}", body, kind)
        try:
            with OPENER.open(request, timeout=700) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def wait_for_n8n(self):
        for _ in range(180):
            try:
                if self.call("direct", "http://127.0.0.1:1/")[0] == 200:
                    return
            except (OSError, ValueError):
                pass
            time.sleep(1)
        raise TimeoutError((self.folder / "n8n.log").read_text()[-3000:])

    def in_closed(self, command):
        return ["nsenter", f"--net=/proc/{self._closed.pid}/ns/net", *command]

    def _make_networks(self):
        n8n_address = self.services["n8n"]["networks"]["closed"]["ipv4_address"]
        self._closed = subprocess.Popen(["unshare", "--net", "sleep", "3600"])
        while os.readlink(f"/proc/{self._closed.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        run("ip link set lo up")
        run(f"ip address add {SITES_ADDRESS}/32 dev lo")
        run(f"ip link add gate type veth peer name n8n netns {self._closed.pid}")
        run(f"ip address add {GATE_ADDRESS}/24 dev gate")
        run("ip link set gate up")
        for command in [
            "link set lo up",
            f"address add {n8n_address}/24 dev n8n",
            "link set n8n up",
        ]:
            run(self.in_closed(["ip", *command.split()]))
        # Stands in for Docker's names of services.
        hosts = self.folder / "hosts"
        hosts.write_text(
            f"127.0.0.1 localhost\n{GATE_ADDRESS} crawlgate\n{n8n_address} n8n\n"
            f"{SITES_ADDRESS} {DIRECT_HOST}\n"
        )
        run(["mount", "--bind", hosts, "/etc/hosts"])

    def _start_crawlgate(self, crawlgate):
        additions = (
            f"\n[tls]\nextra_roots = '{self.sites.root}'\n"
            f"[network.resolve]\n'*' = '{SITES_ADDRESS}'\n"
        )
        config = self.folder / "crawlgate.toml"
        config.write_text((DEPLOY / "config/crawlgate.toml").read_text() + additions)
        env = {"CRAWLGATE_CONFIG": config, "CRAWLGATE_STATE_DIR": self.folder / "state"}
        self.crawlgate = lambda *args: run([crawlgate, *args], env=env)
        (self.folder / "trust").mkdir()
        for service in ("certificate", "adapters"):
            self.crawlgate(*map(self._on_volume, self.services[service]["command"]))
        self._start([crawlgate, "serve"], "crawlgate", env=env)

    def _start_n8n(self, node_bin, n8n):
        given = self.services["n8n"]["environment"]
        env = {name: self._on_volume(value) for name, value in given.items()} | REHEARSAL_ONLY
        env |= {"PATH": f"{node_bin}:{os.environ['PATH']}", "HOME": str(self.folder)}
        env["NO_PROXY"] += f",{DIRECT_HOST}"
        # The mock's root stands in for the public ones, which Node has built in.
        with open(env["NODE_EXTRA_CA_CERTS"], "a") as trusted:
            trusted.write(self.sites.root.read_text())
        flows = all_workflows()
        (self.folder / "workflows.json").write_text(json.dumps(flows))
        self.n8n = lambda *args: run(self.in_closed([n8n, *args]), env=env, cwd=self.folder)
        self.n8n("import:workflow", "--input=workflows.json")
        for flow in flows:
            self.n8n("publish:workflow", f"--id={flow['id']}")
        self._start(self.in_closed([n8n, "start"]), "n8n", env=env)

    def _on_volume(self, word):
        return word.replace("/trust/", f"{self.folder}/trust/")

    def _start(self, command, name, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            subprocess.Popen(command, stdout=log, stderr=log, **options)
