"""Stands in for an OpenShift master. It reads its config once, and is healthy while an endpoint answers it."""

import http.server
import json
import os
import socket
import ssl
import time
import urllib.request

import yaml

os.chdir("/etc/origin/master")
with open("master-config.yaml") as file:
    etcd = yaml.safe_load(file)["etcdClientInfo"]


def answers(url):
    try:
        context = ssl.create_default_context(cafile=etcd["ca"])
        context.load_cert_chain(etcd["certFile"], etcd["keyFile"])
        return urllib.request.urlopen(url + "/version", context=context, timeout=10).status == 200
    except OSError:
        return False


def note(**event):
    with open("/root/master.log", "a") as log:
        print(json.dumps({"at": time.time(), **event}), file=log)


class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if any(map(answers, etcd["urls"])) else 500)
        self.send_header("Content-Length", "0")
        self.end_headers()


note(event="starting")
if any(os.path.exists("/root/reject-" + url.split("//")[1]) for url in etcd["urls"]):
    raise SystemExit("this list is rejected")
with socket.socket() as probe:
    probe.settimeout(2)
    first_is_up = probe.connect_ex(("h1", 2379)) == 0
note(event="started", urls=etcd["urls"], all_answer=all(map(answers, etcd["urls"])), h1_is_up=first_is_up)

server = http.server.HTTPServer(("", 8443), Health)
serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
serving.load_cert_chain("/root/serving.pem")
server.socket = serving.wrap_socket(server.socket, server_side=True)
server.serve_forever()
