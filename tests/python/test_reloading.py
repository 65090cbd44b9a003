"""Certificates and keys change under a running broker."""

import shutil
import signal
import ssl

from harness import eventually
from roles import Role, key_file, token
from secure import Secure
from signers import Signer

TENANTS = "/admin/v2/tenants"


def test_sighup_does_not_stop_a_broker(broker):
    broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: "SIGHUP" in broker.log)
    assert broker.call("GET", TENANTS) == ["public"]


def test_a_new_certificate_is_shown_on_both_ports_and_a_bad_one_is_not(start_broker, pem, tmp_path):
    files = shutil.copytree(pem, tmp_path / "pem")
    secure = Secure(start_broker, files)
    producer = secure.client().create_producer("t")

    def shown():
        return {ssl.get_server_certificate(("127.0.0.1", port)) for port in (secure.port, secure.https_port)}

    shutil.copy(pem / "app.crt", files / "broker.crt")
    eventually(lambda: "does not fit" in secure.broker.log)
    assert shown() == {(pem / "broker.crt").read_text()}
    shutil.copy(pem / "app.key", files / "broker.key")
    eventually(lambda: shown() == {(pem / "app.crt").read_text()})
    producer.send(b"its connection has lasted")


def test_a_new_ca_for_clients_replaces_the_old(start_broker, pem, tmp_path):
    ca = shutil.copy(pem / "other-ca.crt", tmp_path / "ca.crt")
    secure = Secure(start_broker, pem, "--tls-client-ca", ca)
    assert secure.request("stranger", "GET", TENANTS)[0] == 200
    shutil.copy(pem / "ca.crt", ca)
    eventually(lambda: "reloaded the TLS" in secure.broker.log)
    assert secure.request("admin", "GET", TENANTS)[0] == 200


def test_a_public_key_behind_a_link_is_followed_as_kubernetes_swaps_it(start_broker, tmp_path):
    old, new, link = Signer(), Signer("RS256"), tmp_path / "public.key"

    def point_at(name, content):
        (tmp_path / name).write_bytes(content)
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(link)

    def statuses():
        return [Role(broker, "", signer.token()).status("GET", TENANTS) for signer in (old, new)]

    point_at("first", old.public())
    broker = start_broker("--token-public-key", link)
    point_at("bad", b"")
    eventually(lambda: "the old ones stay" in broker.log)
    assert statuses() == [200, 401] and broker.request("GET", TENANTS)[0] == 401
    point_at("second", new.public())
    eventually(lambda: statuses() == [401, 200])


def test_sighup_reads_the_secret_key_again(start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path))
    broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded the keys" in broker.log)
    (tmp_path / "secret.key").write_bytes(b"!" * 40)
    eventually(lambda: Role(broker, "admin").status("GET", TENANTS) == 401)
    assert Role(broker, "", token("admin", b"!" * 40)).status("GET", TENANTS) == 200
