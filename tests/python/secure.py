"""A broker with TLS, seen through its TLS ports."""

import contextlib
import http.client
import json
import re
import ssl

import pulsar
from harness import QUIET


class Secure:
    """The TLS ports of a new broker."""

    def __init__(self, start_broker, pem, *flags):
        files = ["--tls-cert", pem / "broker.crt", "--tls-key", pem / "broker.key"]
        self.pem, self.broker = pem, start_broker(*files, "--tls-port", "0", "--https-port", "0", *flags)
        self.url, self.admin_url = re.search(r"TLS on (\S+) and (\S+)", self.broker.log).groups()
        self.port, self.https_port = (int(url.rsplit(":", 1)[1]) for url in [self.url, self.admin_url])

    def context(self, name=None):
        context = ssl.create_default_context(cafile=self.pem / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if name:
            context.load_cert_chain(self.pem / f"{name}.crt", self.pem / f"{name}.key")
        return context

    def request(self, name, method, path, body=None, headers=None):
        connection = http.client.HTTPSConnection("127.0.0.1", self.https_port, timeout=15, context=self.context(name))
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")

    def client(self, name=None, url=None):
        files = [str(self.pem / f"{name}.{kind}") for kind in ["crt", "key"]]
        client = pulsar.Client(
            url or self.url,
            authentication=name and pulsar.AuthenticationTLS(*files),
            tls_trust_certs_file_path=str(self.pem / "ca.crt"),
            operation_timeout_seconds=5,
            logger=QUIET,
        )
        self.broker.clients.append(client)
        return client

    def cli(self, *arguments, ca="ca.crt", **options):
        trust = ["--tls-ca", self.pem / ca] if ca else []
        return self.broker.cli(*arguments, "--url", self.url, "--admin-url", self.admin_url, *trust, **options)
