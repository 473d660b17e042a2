"""The brokers that fleets really have: RabbitMQ's MQTT plugin, a strict Mosquitto, and stand-ins for cloud services."""

import contextlib
import json
import socket
import ssl
import subprocess
import threading
import time

import pytest
from decoding import example, run
from far_end import LOOPBACK, MAX_MESSAGE_BYTES, Mosquitto, read_mqtt_packet, wait_until
from fleet import COUNT, NOISE, START_S, uplink_table


def plugin_url(rabbitmq, login="guest:guest"):
    return f"mqtt://{login}@{LOOPBACK}:{rabbitmq.mqtt_port}"


@pytest.fixture
def strict(tmp_path, certificates):
    """Call it with lines of configuration for a Mosquitto of the test's own."""
    with contextlib.ExitStack() as stack:

        def start(config):
            server = Mosquitto(tmp_path, certificates, config).start()
            stack.callback(server.stop)
            return server.wait()

        yield start


def test_rabbitmq_s_mqtt_plugin_needs_no_version_in_the_url_and_ids_reach_amqp(rabbitmq, vehicle, unpack):
    van = vehicle(uplink_table(plugin_url(rabbitmq)))
    fleet = unpack(rabbitmq, van)
    by_mqtt = unpack(rabbitmq, van, url=plugin_url(rabbitmq))
    van.drive(100)
    for each in fleet, by_mqtt:
        each.expect(van)
        assert len({line["id"] for line in each.of(van, COUNT)}) == 100


def test_an_id_that_mqtt_5_carries_as_a_property_reaches_amqp(gateway, vehicle, unpack):
    far = gateway()
    van = vehicle(uplink_table(f"mqtt://{LOOPBACK}:{far.ports['mqtt']}"))
    fleet = unpack(None, van, url=far.amqp_url)
    van.drive(100)
    fleet.expect(van)
    assert len({line["id"] for line in fleet.of(van, COUNT)}) == 100


@pytest.mark.parametrize(("allowed", "held"), [("count|gateway", NOISE), ("car", "gateway.presence")])
def test_a_topic_that_rabbitmq_s_plugin_hangs_up_on_is_held_and_named(rabbitmq, vehicle, unpack, allowed, held):
    user = f"mqtt-{held}"
    rabbitmq.control(
        "eval",
        f"""User = <<"{user}">>, Module = rabbit_auth_backend_internal,
        Module:add_user(User, <<"secret">>, <<"test">>),
        Module:set_permissions(User, <<"/">>, <<".*">>, <<".*">>, <<".*">>, <<"test">>),
        Module:set_topic_permissions(User, <<"/">>, <<"amq.topic">>, <<"{allowed}">>, <<>>, <<"test">>).""",
    )
    van = vehicle(uplink_table(plugin_url(rabbitmq, f"{user}:secret")))
    fleet = unpack(rabbitmq, van)
    van.drive(200)
    fleet.expect(van, [topic for topic in (COUNT, NOISE) if topic != held])
    van.gateway.wait_for_log(f'refuses "{van.name}.{held}"')
    assert not fleet.of(van, held)
    rabbitmq.control("clear_topic_permissions", user)
    fleet.expect(van)
    van.gateway.wait_for_log("everything flows again")
    assert not fleet.of(van, "gateway.loss")


def test_a_topic_that_mosquitto_forbids_is_held_and_named(strict, vehicle, unpack, tmp_path):
    (tmp_path / "acl").write_text("topic read #\ntopic write +/car/probe/count\n")
    far = strict(f"acl_file {tmp_path / 'acl'}")
    van = vehicle(uplink_table(far.url()))
    fleet = unpack(far, van)
    van.drive(200)
    fleet.expect(van, [COUNT])
    wait_until(lambda: van.status()["uplinks"][0]["backlog"] == 200, "the rest to be held")
    van.gateway.wait_for_log("because this user may not")


@pytest.mark.parametrize("version", ["", "?version=3.1.1"])
def test_a_mosquitto_that_retains_nothing_still_gets_samples_and_a_will(strict, vehicle, unpack, version):
    far = strict("retain_available false")
    van = vehicle(uplink_table(far.url() + version))
    fleet = unpack(far, van)
    van.drive(100)
    fleet.expect(van)
    van.gateway.kill()
    wait_until(lambda: [line["online"] for line in fleet.of(van, "gateway.presence")][-1:] == [False], "the will")


def test_a_message_that_rabbitmq_s_plugin_stalls_on_for_its_size_is_set_aside(rabbitmq, vehicle, unpack):
    van = vehicle(uplink_table(plugin_url(rabbitmq), topics=["photo", "door"], timeout="1s"))
    fleet = unpack(rabbitmq, van)
    van.publish("photo", bytes(2 * MAX_MESSAGE_BYTES))
    van.publish("door", b"{}")
    wait_until(lambda: fleet.of(van, "door") and fleet.of(van, "gateway.loss"), "the rest, and the loss", 240)
    assert [(loss["cause"], loss["count"]) for loss in fleet.of(van, "gateway.loss")] == [("too_large", 1)]


def test_a_message_that_takes_many_timeouts_to_cross_arrives_at_the_first_try(broker, vehicle, link, unpack):
    road = link(broker.port)
    road.bytes_per_s = 2000
    van = vehicle(uplink_table(broker.url(road.port), topics=["photo", "door"], timeout="1s"))
    fleet = unpack(broker, van)
    van.gateway.wait_for_log("connected")
    connections = road.connections
    van.publish("photo", bytes(14_000))
    van.publish("door", b"{}")
    wait_until(lambda: fleet.of(van, "photo") and fleet.of(van, "door"), "both")
    assert road.connections == connections


def test_four_resets_during_a_large_message_lose_nothing(broker, vehicle, link, unpack):
    road, resets = link(broker.port), []
    road.cuts_at = lambda chunk: len(chunk) > 4000 and len(resets) < 4 and not resets.append(chunk)
    van = vehicle(uplink_table(broker.url(road.port), topics=["photo"]))
    fleet = unpack(broker, van)
    for number in range(20):
        van.publish("photo", b'{"value":%d,"image":"%s"}' % (number, b"x" * 15_000))
    wait_until(lambda: len(fleet.of(van, "photo")) == 20, "every photo")
    assert (fleet.values(van, "photo"), len(resets)) == (list(range(20)), 4)


def test_unpack_reports_a_session_that_the_broker_has_lost(strict, unpack):
    far = strict("")
    fleet = unpack(far)
    far.restart()
    wait_until(lambda: fleet.log.count("subscribed") == 2, "the session to be resumed")
    assert not fleet.lines
    far.stop()
    (far.folder / "mosquitto.db").unlink()
    far.start().wait()
    wait_until(lambda: fleet.lines, "the report")
    assert (fleet.lines[0]["topic"], fleet.lines[0]["cause"]) == ("gateway.loss", "session_lost")
    assert "has lost the session" in fleet.log


def test_a_topic_template_is_followed_and_unpack_undoes_it(broker, vehicle, unpack):
    template = "fleet/{vehicle}/can/{topic}".replace("/", "/" if broker.scheme == "mqtt" else ".")
    van = vehicle(uplink_table(broker.url(), topic_template=template, format="packed", batch="1s"))
    fleet = unpack(broker, van, flags=["--topic-template", template])
    raw = unpack(broker, f"fleet.{van.name}.can.gateway.presence")
    van.restart()
    van.drive(100)
    fleet.expect(van)
    wait_until(lambda: raw.lines, "presence under the template")


def openssl(folder, command):
    subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)


def make_version_1_certificate(folder, certificates):
    """By the usual recipe. OpenSSL 3.2 and later make version 1 only when asked."""
    asks = "-x509v1" in subprocess.run(["openssl", "req", "-help"], capture_output=True, text=True, check=False).stderr
    signer = f"-CA {certificates}/ca.pem -CAkey {certificates}/ca.key"
    request = "req -newkey rsa:2048 -nodes -subj /CN=guest -keyout old.key"
    openssl(folder, f"{request} -x509v1 {signer} -out old.pem" if asks else f"{request} -out old.csr")
    if not asks:
        openssl(folder, f"x509 -req -in old.csr {signer} -set_serial 7 -out old.pem")
    shown = subprocess.run(["openssl", "x509", "-text", "-in", folder / "old.pem"], capture_output=True, check=True)
    assert b"Version: 1" in shown.stdout
    return {"certificate": folder / "old.pem", "key": folder / "old.key"}


def test_a_client_certificate_of_version_1_works(broker, vehicle, unpack, tls, certificates, tmp_path):
    van = vehicle(uplink_table(broker.url(secure=True), **tls | make_version_1_certificate(tmp_path, certificates)))
    fleet = unpack(broker, van)
    van.drive(10)
    fleet.expect(van)


def test_sub_speaks_tls_by_either_protocol(broker, vehicle, canwarren, tls):
    van = vehicle(uplink_table(broker.url(), topics=[COUNT]))
    van.drive(1)
    flags = [f"--{name}={path}" for name, path in tls.items()]
    done = run(canwarren, "sub", f"{van.name}.car.#", "--json", "--count=1", "--url", broker.url(secure=True), *flags)
    assert json.loads(done.stdout) == {"topic": f"{van.name}.{COUNT}", "ts": START_S, "value": 0, "bus": "can0"}


class CloudService:
    """MQTT 3.1.1 over TLS. It hangs up on any topic but those with one prefix, and ignores what is past its rate."""

    def __init__(self, certificate, key, prefix="", alpn=None, rate=None):
        self.prefix, self.alpn, self.rate = prefix, alpn, rate
        self.messages, self.connects, self.publishes = [], [], 0
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(certificate, key)
        self._context.set_alpn_protocols([alpn] if alpn else [])
        self.listener = socket.create_server((LOOPBACK, 0))
        self.place = f"{LOOPBACK}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                with (
                    self.listener.accept()[0] as plain,
                    contextlib.suppress(OSError, IndexError),
                    self._context.wrap_socket(plain, server_side=True) as client,
                    client.makefile("rb") as stream,
                ):
                    if client.selected_alpn_protocol() == self.alpn:
                        self._serve(client, stream)

    def _serve(self, client, stream):
        second, count = 0, 0
        while True:
            kind, fields = read_mqtt_packet(stream)
            if kind == 1 and fields[6] == 4:
                self.connects.append(fields)
                client.sendall(b"\x20\2\0\0")
            elif kind == 12:
                client.sendall(b"\xd0\0")
            elif kind == 3 and fields[2:].startswith(self.prefix.encode()):
                end, now = 2 + int.from_bytes(fields[:2], "big"), int(time.monotonic())
                second, count, self.publishes = now, count + 1 if now == second else 1, self.publishes + 1
                if count <= (self.rate or count):
                    self.messages.append((fields[2:end].decode(), json.loads(fields[end + 2 :])))
                    client.sendall(b"\x40\2" + fields[end : end + 2])
            else:
                return


@pytest.fixture
def cloud(certificates):
    with contextlib.ExitStack() as stack:

        def start(certificate=certificates / "server.pem", key=certificates / "server.key", **options):
            service = CloudService(certificate, key, **options)
            stack.enter_context(service.listener)
            return service

        yield start


def recipe(heading, service, host, tls):
    """The manual's own `[[uplink]]`, pointed at a stand-in on this machine."""
    text = example("guides/brokers.md", heading, "toml")
    url = next(line for line in text.splitlines() if line.startswith("url = "))
    login, at, rest = url.removeprefix('url = "mqtts://').rpartition("@")
    assert rest.startswith(host)
    local = f'url = "mqtts://{login}{at}{service.place}{"?version=3.1.1" * ("?" in rest)}"'
    replaced = ("url ", "topics ", "vehicle ", *(f"{key} " for key in tls))
    kept = [line for line in text.splitlines() if not line.startswith(replaced)]
    files = [f'{key} = "{path}"' for key, path in tls.items()]
    return "\n".join([*kept, local, f'topics = ["{COUNT}"]', *files, ""])


def test_the_recipe_for_aws_offers_alpn_and_keeps_to_the_rate(cloud, vehicle, tls):
    service = cloud(alpn="x-amzn-mqtt-ca", rate=100)
    van = vehicle(recipe("AWS IoT Core", service, "example-ats.iot.", tls))
    van.drive(600)
    wait_until(lambda: len({body["value"] for _, body in list(service.messages) if "value" in body}) == 600, "all")
    assert service.publishes < 750


def test_the_recipe_for_azure_keeps_to_its_one_topic(cloud, vehicle, tls):
    service = cloud(prefix="devices/van-")
    van = vehicle(recipe("Azure IoT Hub", service, "example.azure-devices.net", tls))
    van.drive(1)
    topic, body = wait_until(lambda: [it for it in list(service.messages) if "value" in it[1]], "the sample")[0]
    assert topic == f"devices/{van.name}/messages/events/$.ct=application%2Fjson&$.ce=utf-8"
    assert (body["topic"], body["vehicle"], body["value"], "id" in body) == (COUNT, van.name, 0, True)
    assert b"example.azure-devices.net/van-17/?api-version=2021-04-12" in service.connects[0]


def test_the_recipe_for_thingsboard_sends_its_format(cloud, vehicle, tls):
    service = cloud(prefix="v1/devices/me/telemetry")
    van = vehicle(recipe("ThingsBoard", service, "thingsboard.example.com", tls))
    van.drive(1)
    expected = (START_S * 1000, {COUNT: 0})
    wait_until(lambda: expected in [(body.get("ts"), body.get("values")) for _, body in list(service.messages)], "it")


@pytest.mark.parametrize(
    ("fault", "advice"),
    [("version 1", "X.509 version 1"), ("an authority's", "CA:FALSE"), ("another name", "subjectAltName")],
)
def test_a_server_certificate_that_cannot_be_accepted_gets_advice(
    cloud, vehicle, certificates, tmp_path, fault, advice
):
    files = {
        "version 1": lambda: make_version_1_certificate(tmp_path, certificates),
        "an authority's": lambda: {"certificate": certificates / "ca.pem", "key": certificates / "ca.key"},
        "another name": dict,
    }[fault]()
    place = cloud(**files).place.replace(LOOPBACK, "localhost" if fault == "another name" else LOOPBACK)
    vehicle(uplink_table(f"mqtts://{place}", ca=certificates / "ca.pem")).gateway.wait_for_log(advice)


def test_a_plain_port_and_a_missing_client_certificate_get_advice(mosquitto, rabbitmq, vehicle, tls):
    vehicle(uplink_table(rabbitmq.url(rabbitmq.port, secure=True), **tls)).gateway.wait_for_log("may not speak TLS")
    vehicle(uplink_table(mosquitto.url(secure=True), ca=tls["ca"])).gateway.wait_for_log("wants a client certificate")


def test_the_certificate_that_the_guide_makes_is_accepted(cloud, vehicle, tmp_path):
    command = example("guides/security.md", "TLS", "sh").replace("van-17.local", "localhost")
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True, capture_output=True)
    place = cloud(certificate=tmp_path / "van-17.pem", key=tmp_path / "van-17.key").place.replace(LOOPBACK, "localhost")
    vehicle(uplink_table(f"mqtts://{place}", ca=tmp_path / "van-17.pem")).gateway.wait_for_log("connected to")
