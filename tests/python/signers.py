"""Keys that sign tokens, and an OpenID Connect provider on loopback."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}


class Signer:
    def __init__(self, algorithm="ES256", key_id="key", bits=2048):
        self.algorithm, self.key_id = algorithm, key_id
        if algorithm in CURVES:
            self.key = ec.generate_private_key(CURVES[algorithm]())
        else:
            self.key = (
                ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else rsa.generate_private_key(65537, bits)
            )

    def public(self, encoding=Encoding.DER):
        """In DER it is what `pulsar tokens create-key-pair` writes."""
        return self.key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)

    def web_key(self):
        fields = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.key.public_key(), as_dict=True)
        return {**fields, "kid": self.key_id, "alg": self.algorithm, "use": "sig"}

    def token(self, algorithm=None, **claims):
        claims = {name: value for name, value in {"sub": "admin", **claims}.items() if value is not None}
        return jwt.encode(claims, self.key, algorithm or self.algorithm, {"kid": self.key_id})


class Provider:
    """With `pem` it has TLS."""

    def __init__(self, pem=None):
        self.signer, self.requests, self.is_up = Signer("RS256"), [], True
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                provider.requests.append(self.path)
                document = provider.documents.get(self.path) if provider.is_up else None
                self.send_response(200 if document else 503)
                self.send_header("Content-Length", len(body := json.dumps(document).encode()))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem / "broker.crt", pem / "broker.key")
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        base = f"http{'s' if pem else ''}://127.0.0.1:{self.server.server_port}"
        self.url, self.key_set = f"{base}/realm", {"keys": [{"kty": "unknown"}, self.signer.web_key()]}
        self.discovery = {"issuer": self.url, "jwks_uri": f"{base}/keys"}
        self.documents = {"/realm/.well-known/openid-configuration": self.discovery, "/keys": self.key_set}
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def token(self, signer=None, **claims):
        return (signer or self.signer).token(**{"iss": self.url, "aud": "broker", "exp": time.time() + 600, **claims})

    def close(self):
        self.server.shutdown()
        self.server.server_close()
