"""Workflows that know nothing of crawlgate. Each starts at a webhook and returns its last items."""

import json
from pathlib import Path

SHIPPED = Path(__file__).parents[2] / "deploy/branch-on-reason.json"
URLS_IN = "return $input.first().json.body.urls.map((url) => ({ json: { url } }));"
HELPER = """
try {
  return [{ json: { data: await this.helpers.httpRequest({ url: $input.first().json.url }) } }];
} catch (error) {
  return [{ json: { error: error.message } }];
}"""
DIRECT = """
const outcome = await new Promise((done) => {
  const request = require('http').get($input.first().json.url, { timeout: 5000 });
  request.on('response', (response) => done(String(response.statusCode)));
  request.on('error', (error) => done(error.code)).on('timeout', () => done('timeout'));
});
return [{ json: { outcome } }];"""


def node(name, kind, version, **parameters):
    return {
        "id": name,
        "name": name,
        "type": f"n8n-nodes-base.{kind}",
        "typeVersion": version,
        "position": [0, 0],
        "parameters": parameters,
    }


def code(name, source):
    return node(name, "code", 2, jsCode=source)


def start(path):
    options = {"responseMode": "lastNode", "responseData": "allEntries"}
    webhook = node("Start", "webhook", 2, path=path, httpMethod="POST", **options)
    return [webhook | {"webhookId": path}, code("URLs", URLS_IN)]


def link(source, target):
    return {source: {"main": [[{"node": target, "type": "main", "index": 0}]]}}


def workflow(name, last):
    connections = link("Start", "URLs") | link("URLs", last["name"])
    return {"id": name, "name": name, "nodes": [*start(name), last], "connections": connections}


def shipped():
    """The guide's workflow, with a webhook and a list in place of its first two nodes."""
    flow = json.loads(SHIPPED.read_text())
    rest = [{"id": one["name"], **one} for one in flow["nodes"][2:]]
    return flow | {"id": "branch", "name": "branch", "nodes": [*start("branch"), *rest]}


def changed(original, **parameters):
    return original | {"parameters": original["parameters"] | parameters}


def with_header(original, name, value):
    header = {"parameters": [{"name": name, "value": value}]}
    return changed(original, sendHeaders=True, headerParameters=header)


def all_workflows():
    text = {"response": {"response": {"responseFormat": "text"}}}
    fetch = node("Fetch", "httpRequest", 4.2, url="={{ $json.url }}", options=text)
    timeout = text | {"timeout": 10_000}
    post = changed(fetch, method="POST", sendBody=True, specifyBody="json", jsonBody="{}")
    flows = [
        workflow("fetch", fetch),
        workflow("other", fetch) | {"name": "Prices in €"},
        workflow("timed", changed(fetch, options=timeout)),
        workflow("post", post),
        workflow("bearer", with_header(fetch, "Authorization", "Bearer hush")),
        workflow("key", with_header(fetch, "X-Api-Key", "hush")),
        workflow("rss", node("Read", "rssFeedRead", 1.1, url="={{ $json.url }}")),
        workflow("helper", code("Ask", HELPER)),
        workflow("direct", code("Ask", DIRECT)),
        shipped(),
    ]
    return [{"active": False, "settings": {"executionOrder": "v1"}} | flow for flow in flows]
