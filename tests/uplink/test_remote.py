"""Signed rules and fetches through real brokers, with keys from the real minisign."""

import json
import os
import re
import subprocess
from pathlib import Path

import pika
import pytest
from far_end import LOOPBACK, Mosquitto, wait_until
from fleet import COUNT, FRAMES_PER_S, NOISE, START_S, Vehicle, channel_to, config_of, frames, uplink_table

APPLIED, REFUSED, UNANSWERED = 0, 3, 4
GUIDE = (Path(__file__).parents[2] / "docs/guides/remote.md").read_text()
DOUBLE = "car.probe.double"
NO_WAIT = ("--wait", "0s")
SEND_NOISE = f'[[send]]\ntopics = ["{NOISE}"]\n'
SEND_DOUBLE = f'[[computed]]\ntopic = "{DOUBLE}"\nvalue = "{COUNT} * 2"\n[[send]]\ntopics = ["{DOUBLE}"]\n'


class Manager:
    """Whoever holds a fleet's key."""

    def __init__(self, binary, folder, password=None):
        self.binary, self.folder, self.typed = binary, folder, f"{password}\n" if password else ""
        self.key = folder / "minisign.key"
        command = ["minisign", "-G", "-p", folder / "minisign.pub", "-s", self.key, *([] if password else ["-W"])]
        subprocess.run(command, input=2 * self.typed, text=True, check=True, capture_output=True)
        self.public_key = (folder / "minisign.pub").read_text().splitlines()[1]

    def table(self, allow=("car.#",)):
        return f'[remote]\npublic_key = "{self.public_key}"\nallow = {json.dumps(allow)}\n'

    def run(self, *args, **variables):
        command, env = [self.binary, *map(str, args)], os.environ | variables
        return subprocess.run(
            command, cwd=self.folder, env=env, input=self.typed, capture_output=True, text=True, timeout=90
        )

    def push(self, url, name, rules, *flags, status=APPLIED):
        (self.folder / "rules.toml").write_text(rules)
        done = self.run("fleet", "push", url, "--vehicle", name, "--key", self.key, "rules.toml", *flags)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def fetch(self, url, name, start_s, end_s, *flags):
        stretch = ["--from", START_S + start_s, "--to", START_S + end_s]
        return self.run("fleet", "fetch", url, "--vehicle", name, "--key", self.key, *stretch, *flags)

    def sign(self, name, serial, text):
        """As the guide says that any other program may."""
        rules = {"name": "rules.toml", "text": text}
        order = json.dumps({"format": "canwarren-order-1", "vehicles": [name], "serial": serial, "rules": rules})
        (self.folder / "order.json").write_text(order)
        subprocess.run(["minisign", "-S", "-s", self.key, "-m", "order.json"], cwd=self.folder, check=True)
        return (self.folder / "order.json.minisig").read_bytes() + order.encode()


@pytest.fixture
def manager(canwarren, tmp_path_factory):
    return Manager(canwarren, tmp_path_factory.mktemp("manager"))


@pytest.fixture
def unlimited(certificates, tmp_path_factory):
    """A Mosquitto of the test's own, which takes messages of any size."""
    broker = Mosquitto(tmp_path_factory.mktemp("unlimited"), certificates, config="").start()
    try:
        yield broker.wait()
    finally:
        broker.stop()


def deliver(broker, name, *messages):
    """Does what anyone can who controls the broker."""
    for message in messages:
        if broker.scheme == "amqp":
            channel = channel_to(broker.port)
            channel.confirm_delivery()
            channel.basic_publish("", f"canwarren.remote.{name}", message, mandatory=True)
            channel.connection.close()
        else:
            command = ["mosquitto_pub", "-h", LOOPBACK, "-p", str(broker.port), "-q", "1", "-r", "-s"]
            subprocess.run([*command, "-t", f"{name}/remote/rules"], input=message, check=True)


def drive_and_collect(van, fleet, topic):
    """The values of a topic over ten more frames. The count is always sent, and shows when they have all come."""
    before, first = len(fleet.values(van, topic)), van.frames
    van.drive(11)
    wait_until(lambda: first + 10 in fleet.values(van), "the frames")
    return first, fleet.values(van, topic)[before:][:10]


def problem_of(van):
    return van.status()["uplinks"][0]["problem"] or ""


def test_pushed_rules_change_what_arrives_until_they_are_withdrawn(broker, vehicle, unpack, manager):
    van = vehicle(uplink_table(broker.url(), topics=[COUNT]), manager.table())
    fleet = unpack(broker, f"{van.name}.car.#", f"{van.name}.gateway.presence")

    def assert_doubles():
        first, doubles = drive_and_collect(van, fleet, DOUBLE)
        assert doubles == [2 * n for n in range(first, first + 10)]

    assert drive_and_collect(van, fleet, DOUBLE)[1] == []
    output = manager.push(broker.url(), van.name, SEND_DOUBLE)
    assert f"{van.name}: applied" in output
    digest, serial = re.search(r"rules (\w+), with the serial (\d+)", output).groups()
    in_force = {"serial": int(serial), "digest": digest}
    wait_until(lambda: fleet.of(van, "gateway.presence")[-1].get("rules") == in_force, "presence to name the rules")
    assert_doubles()

    refusal = manager.push(broker.url(), van.name, '\n[[send]]\ntopics = ["#"]\n', status=REFUSED)
    assert "refused: rules.toml:3: # is outside" in refusal
    van.gateway.reload(van.gateway.config_path.read_text())
    assert_doubles()
    van.lose_power()
    assert_doubles()

    withdrawal = manager.run("fleet", "push", broker.url(), "--vehicle", van.name, "--key", manager.key, "--withdraw")
    assert withdrawal.returncode == APPLIED, withdrawal.stderr
    assert drive_and_collect(van, fleet, DOUBLE)[1] == []
    assert fleet.values(van, NOISE) == []


def test_the_broker_can_neither_forge_nor_replay_nor_move_rules(broker, vehicle, unpack, manager, canwarren, tmp_path):
    van = vehicle(uplink_table(broker.url(), topics=[COUNT]), manager.table())
    fleet = unpack(broker, f"{van.name}.car.#", f"{van.name}.gateway.remote")

    def answer_to(message):
        before = len(fleet.of(van, "gateway.remote"))
        deliver(broker, van.name, message)
        (answer,) = wait_until(lambda: fleet.of(van, "gateway.remote")[before:], "an answer")
        return answer.get("cause", answer["outcome"])

    assert "another key" in Manager(canwarren, tmp_path).push(broker.url(), van.name, SEND_NOISE, status=REFUSED)
    wait_until(lambda: fleet.of(van, "gateway.remote"), "the first answer")
    good = manager.sign(van.name, 5, SEND_NOISE)
    assert answer_to(good) == "applied"
    assert answer_to(manager.sign(van.name, 6, "")) == "applied"
    van.lose_power()
    wait_until(lambda: "connected" in van.gateway.log, "the uplink")
    assert "is old" in manager.push(broker.url(), van.name, SEND_NOISE, "--serial", 6, status=REFUSED)
    wait_until(lambda: "has had 6" in fleet.of(van, "gateway.remote")[-1].get("cause", ""), "that answer")

    assert "serial 5 is old" in answer_to(good)
    assert "signature does not hold" in answer_to(good.replace(b'"serial": 5', b'"serial": 9'))
    assert "another vehicle" in answer_to(manager.sign("another", 9, SEND_NOISE))
    forbidden = [
        *("[[user]]", "[amqp]", "[[uplink]]", "[storage]", "[remote]", "[[input]]"),
        '[[bus]]\ninterface = "can0"\ndbc = []\n[bus.poll]',
    ]
    for serial, table in enumerate(forbidden, 10):
        assert re.match(r"rules.toml:\d: unknown key", answer_to(manager.sign(van.name, serial, table)))
    assert "refused before sending: rules.toml:1" in manager.push(broker.url(), van.name, "[[user]]", status=REFUSED)
    assert drive_and_collect(van, fleet, NOISE)[1] == []


def test_rules_wait_for_a_vehicle_that_has_never_connected(broker, gateway, vehicle, unpack, manager, dbc, tmp_path):
    fleet = unpack(broker, "*.car.door")
    if broker.scheme == "amqp":
        assert manager.run("fleet", "list", broker.url()).returncode == 0
    online = vehicle(uplink_table(broker.url(), topics=[COUNT]), manager.table())
    name = f"new-{online.name}"
    (manager.folder / "vans.txt").write_text(f"# The depot\r\n{name}\r\n\r\n")
    (manager.folder / "door.dbc").write_text('BO_ 512 Door: 1 X\n SG_ Open : 0|8@1+ (1,0) [0|0] "" X\n')
    rules = '[[bus]]\ninterface = "can0"\ndbc = ["door.dbc"]\n[map]\nDoor.Open = { topic = "car.door" }\n'
    rules += '[[send]]\ntopics = ["car.door"]\n'
    output = manager.push(broker.url(), online.name, rules, "--group", "vans.txt", "--wait", "2s", status=UNANSWERED)
    assert f"{name}: no answer yet, and the broker knows no vehicle of this name" in output

    # Its name comes from a file, as where one configuration serves a whole fleet.
    (tmp_path / "name").write_text(f"{name}\n")
    config = config_of("", dbc, uplink_table(broker.url(), topics=[COUNT]), manager.table())
    config = config.replace('vehicle = ""', f'vehicle_file = "{tmp_path}/name"')
    for van in online, Vehicle(name, gateway("--replay", "-", "--speed", "max", config=config, stdin=subprocess.PIPE)):
        van.gateway.wait_for_log("are in force")
        van.gateway.process.stdin.write(f"({START_S}.000000) can0 200#07\n".encode())
        van.gateway.process.stdin.flush()
        assert wait_until(lambda van=van: fleet.values(van, "car.door"), "the door") == [7]


def test_what_the_fleet_adds_counts_against_the_cap(mosquitto, vehicle, unpack, manager):
    uplink = uplink_table(mosquitto.url(), topics=["alert.#"], urgent=[COUNT, DOUBLE], monthly_mb=0.001)
    van = vehicle(uplink, f'[[alert]]\nname = "own"\nwhen = "{COUNT} > 8"\n', manager.table())
    fleet = unpack(mosquitto, f"{van.name}.car.#", f"{van.name}.alert.#")
    alert = f'[[alert]]\nname = "pushed"\nwhen = "{COUNT} > 2"\n'
    manager.push(mosquitto.url(), van.name, f'{SEND_DOUBLE}{alert}[[send]]\ntopics = ["car.#"]\n')
    van.drive(10)
    wait_until(lambda: fleet.of(van, "alert.own"), "the vehicle's own alert")
    assert {line["topic"] for line in fleet.lines} == {COUNT, "alert.own"}

    van.gateway.reload(van.gateway.config_path.read_text().replace("0.001", "100"))
    wait_until(lambda: fleet.of(van, "alert.pushed") and len(fleet.of(van, DOUBLE)) == 10, "what the cap held back")
    fleet.expect(van)
    assert len(fleet.of(van, "alert.pushed")) == 1


def test_a_fetch_gives_the_right_frames_in_a_file(broker, vehicle, manager):
    van = vehicle(uplink_table(broker.url(), topics=["alert.#"]), "[recorder]\n", manager.table(["capture.#"]))
    van.drive(10 * FRAMES_PER_S)
    van.park()
    size = manager.fetch(broker.url(), van.name, 2, 5, "--size")
    assert size.returncode == 0 and not list(manager.folder.glob("*.cwr")), size.stderr

    fetched = manager.fetch(broker.url(), van.name, 2, 5)
    assert fetched.returncode == 0, fetched.stderr
    file = manager.folder / fetched.stdout.strip()
    assert abs(file.stat().st_size - int(re.search(r"(\d+) bytes", size.stdout)[1])) < 50
    expected = frames(range(2 * FRAMES_PER_S, 5 * FRAMES_PER_S)).decode()
    assert manager.run("convert", file).stdout.lower() == expected

    gone = manager.fetch(broker.url(), van.name, -60, -30)
    assert gone.returncode == REFUSED and "gone" in gone.stderr, gone.stderr
    assert [path for path in manager.folder.iterdir() if "fetch" in path.name or path.suffix == ".cwr"] == [file]


def test_a_fetch_outlasts_a_power_cut_after_its_answer(vehicle, manager, unlimited):
    van = vehicle(uplink_table(unlimited.url(), topics=["alert.#"]), "[recorder]\n", manager.table(["capture.#"]))
    van.drive(600 * FRAMES_PER_S)
    van.park()
    command = [manager.binary, "fleet", "fetch", unlimited.url(), "--vehicle", van.name, "--key", manager.key]
    command += ["--from", str(START_S), "--to", str(START_S + 600), "--output", "all.cwr", "--wait", "10s"]
    with subprocess.Popen(command, cwd=manager.folder, stderr=subprocess.PIPE, text=True) as fetch:
        assert "is sending" in fetch.stderr.readline()
        van.lose_power()
        assert fetch.wait() == 0, fetch.stderr.read()
    assert manager.run("convert", "all.cwr").stdout.count("\n") == van.frames


def test_what_the_fleet_adds_leaves_by_no_other_uplink(mosquitto, unlimited, vehicle, unpack, manager):
    uplinks = uplink_table(mosquitto.url(), name="fleet", topics=[COUNT]), uplink_table(unlimited.url(), topics=["#"])
    van = vehicle(*uplinks, manager.table() + 'uplink = "fleet"\n')
    fleet, other = unpack(mosquitto, van), unpack(unlimited, van)
    manager.push(mosquitto.url(), van.name, f'{SEND_DOUBLE}[[alert]]\nname = "pushed"\nwhen = "{COUNT} > 2"\n')
    van.drive(10)
    wait_until(lambda: fleet.of(van, "alert.pushed") and len(fleet.of(van, DOUBLE)) == 10, "the pushed topics")
    other.expect(van)
    van.restart()
    wait_until(lambda: [line for line in other.of(van, "gateway.presence") if not line["online"]], "its farewell")
    assert not {DOUBLE, "alert.pushed", "gateway.remote"} & {line["topic"] for line in other.lines}
    assert not any(line.get("alerts") for line in other.of(van, "gateway.presence"))


def test_by_mqtt_no_waiting_order_is_replaced_by_mistake(unlimited, manager, canwarren, tmp_path_factory):
    url, stranger = unlimited.url(), Manager(canwarren, tmp_path_factory.mktemp("stranger"))
    # With a vehicle to list, the commands need not wait long for the first.
    presence = ["-t", "van/gateway/presence", "-r", "-m", '{"online": false}']
    subprocess.run(["mosquitto_pub", "-h", LOOPBACK, "-p", str(unlimited.port), *presence], check=True)
    assert "did you mean van?" in manager.push(url, "vam", SEND_NOISE, *NO_WAIT, status=UNANSWERED)
    assert "not sent: an order that is signed with another key" in stranger.push(url, "vam", SEND_NOISE, status=REFUSED)
    assert manager.fetch(url, "van", 0, 1, *NO_WAIT).returncode == UNANSWERED
    second = manager.fetch(url, "van", 1, 2)
    assert second.returncode == REFUSED and "a fetch of another stretch waits" in second.stderr, second.stderr


def test_by_mqtt_an_order_that_is_cleared_unanswered_is_sent_again(unlimited, manager):
    (manager.folder / "rules.toml").write_text(SEND_NOISE)
    broker = ["-h", LOOPBACK, "-p", str(unlimited.port), "-t", "van/remote/rules"]
    first_order = ["mosquitto_sub", *broker, "-C", "1", "-W", "10"]
    command = [manager.binary, "fleet", "push", unlimited.url(), "--vehicle", "van", "--key", manager.key]
    with subprocess.Popen([*command, "--wait", "1s", "rules.toml"], cwd=manager.folder) as push:
        order = subprocess.check_output(first_order)
        subprocess.run(["mosquitto_pub", *broker, "-r", "-n"], check=True)
        assert push.wait() == UNANSWERED
    assert subprocess.check_output(first_order) == order


def test_slips_on_the_command_line_are_named(mosquitto, vehicle, manager, canwarren, tmp_path):
    van, url = vehicle(uplink_table(mosquitto.url()), manager.table()), mosquitto.url()
    assert "give --withdraw" in manager.push(url, van.name, "# Nothing yet\n", status=REFUSED)
    assert "ahead of the Unix time" in manager.push(url, van.name, SEND_NOISE, "--serial", 2**64 - 1, status=1)

    (manager.folder / "rules.toml").write_text(SEND_NOISE.replace("noise", "nosie"))
    flags = ["--vehicle", van.name, "--key", manager.key]
    pushed = manager.run("fleet", "push", *flags, "rules.toml", CANWARREN_URL=url)
    assert re.search(f"warning: rules.toml:2: no topic .* the nearest is {NOISE}", pushed.stdout), pushed.stderr
    assert "another key" in Manager(canwarren, tmp_path).push(url, van.name, SEND_NOISE, status=REFUSED)
    problems = rf"{van.name} +an order is refused: .*another key.*\n{van.name} +rules \d+ have a warning: rules.toml:2"
    wait_until(lambda: re.search(problems, manager.run("fleet", "list", url).stdout), "the list to tell of both")
    for more, status in ([], 2), (["--withdraw", "rules.toml"], 2), (["--withdraw"], APPLIED):
        assert manager.run("fleet", "push", *flags, *more, CANWARREN_URL=url).returncode == status
    fetched = manager.run("fleet", "fetch", *flags, "--from", "1m ago", "--to", "now", "--size", CANWARREN_URL=url)
    assert fetched.returncode == REFUSED and "capture.#" in fetched.stderr, fetched.stderr


def test_a_key_may_have_a_password(mosquitto, vehicle, canwarren, tmp_path):
    manager = Manager(canwarren, tmp_path, password="open sesame")
    van = vehicle(uplink_table(mosquitto.url()), manager.table())
    manager.push(mosquitto.url(), van.name, SEND_NOISE)
    manager.typed = ""
    assert "has a password" in manager.push(mosquitto.url(), van.name, SEND_NOISE, status=1)


def test_junk_does_not_keep_a_push_out(vehicle, manager, unlimited, rabbitmq):
    for broker, junk in (rabbitmq, [b"x" * 19_000] * 20), (unlimited, [b"junk", b"x" * 3_000_000]):
        van = vehicle(uplink_table(broker.url()), manager.table())
        manager.push(broker.url(), van.name, SEND_DOUBLE)
        deliver(broker, van.name, *junk)
        manager.push(broker.url(), van.name, SEND_NOISE)


def test_rabbitmq_needs_the_permissions_that_the_guide_gives(rabbitmq, gateway, unpack, manager, dbc):
    def permit(user, *expressions):
        rabbitmq.control("set_permissions", user, *expressions)

    def of_guide(user):
        return re.findall(r"'(.*?)'", re.search(f"set_permissions -p vehicles {user} (.*)", GUIDE)[1])

    for user in "depot-17", "manager":
        rabbitmq.control("add_user", user, "secret")
    permit("depot-17", "^$", r"^amq\.topic$", "^$")
    permit("manager", *of_guide("manager"))
    url = f"amqp://{{}}:secret@{LOOPBACK}:{rabbitmq.port}"
    config = config_of("depot-17", dbc, uplink_table(url.format("{vehicle}"), topics=[COUNT]), manager.table())
    van = Vehicle("depot-17", gateway("--replay", "-", "--speed", "max", config=config, stdin=subprocess.PIPE))
    fleet = unpack(rabbitmq, "depot-17.car.#")
    wait_until(lambda: "configure and read permissions on the queue canwarren.remote.depot-17" in problem_of(van), "it")
    van.drive(10)
    fleet.expect(van, [COUNT])
    assert van.gateway.log.count("connected to") == 1

    permit("depot-17", *(each.replace("van-17", "depot-17") for each in of_guide("van-17")))
    van.restart()
    manager.push(url.format("manager"), van.name, SEND_NOISE)
    listed = manager.run("fleet", "list", url.format("manager"))
    assert listed.returncode == 0, listed.stderr
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"):
        pika.BlockingConnection(pika.URLParameters(url.format("depot-17"))).channel().basic_get("canwarren.remote.x")


def test_mosquitto_needs_the_acl_that_the_guide_gives(vehicle, unpack, manager, certificates, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("pattern write %u/#\n")
    broker = Mosquitto(tmp_path, certificates, config=f"acl_file {acl}").start().wait()
    try:
        url = f"mqtt://{{}}@{LOOPBACK}:{broker.port}"
        van = vehicle(uplink_table(url.format("{vehicle}"), timeout="2s", mandatory=False), manager.table())
        wait_until(lambda: f"needs to read and write {van.name}/remote/rules" in problem_of(van), "the problem")
        assert van.status()["uplinks"][0]["online"]

        acl.write_text(re.search(r"```text\n(pattern .*?)```", GUIDE, re.DOTALL)[1])
        broker.restart()
        van.restart()
        fleet = unpack(broker, van, url=url.format("store"))
        van.drive(10)
        fleet.expect(van)
        manager.push(url.format("manager"), van.name, SEND_NOISE)
        assert problem_of(van) == ""
        assert van.name in manager.run("fleet", "list", url.format("manager")).stdout
        van.gateway.stop()
        assert "as it is offline" in manager.push(
            url.format("manager"), van.name, SEND_NOISE, *NO_WAIT, status=UNANSWERED
        )
        assert "higher serial" in manager.push(
            url.format("manager"), van.name, SEND_NOISE, "--serial", 1, status=REFUSED
        )
    finally:
        broker.stop()
