//! The client's side of MQTT 5 and 3.1.1, at QoS 1.
//!
//! A publisher's session is always clean: the backlog is in the gateway's queue, never in the session.

mod inbox;

use std::borrow::Cow;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use foldhash::HashMap;
use serde::de::IgnoredAny;

use super::error::printable;
use super::negotiation::{Offer, WillMode};
use super::{
    Buffers, Delivery, Endpoint, Error, Event, ID, Inbox, Login, Outgoing, Protocol, Receipt, Refusal, Session,
    Subscription, Unfit, Verdict,
};
use crate::limits::uplink::{MAX_IN_FLIGHT, MAX_ORDER_BYTES};
use crate::message::properties::{Properties, Property};
use crate::wire::mqtt::fault::{Fault, Reason};
use crate::wire::mqtt::fields::{Id, Reader, Value, Version, write_number, write_property};
use crate::wire::mqtt::packet::{self, Answer, Header, Hello, Outbound};
use crate::wire::mqtt::topic::{from_key, is_text, key_of, topic_of};

/// Enough of a PUBLISH to hold the longest topic, and the packet id.
const HEAD_BYTES: usize = 66 << 10;
const PREFETCH: u16 = 64;
/// An id that is never answered stays out of use for this many messages, so that a late answer confirms no other.
const RESERVED_FOR: u64 = 8 * MAX_IN_FLIGHT as u64;
const GARBLED: Error = Error::Garbled("MQTT");
/// The most that a packet's length can say.
const MAX_PACKET_BYTES: usize = (1 << 28) - 1;

impl From<Fault> for Error {
    fn from(_: Fault) -> Error {
        GARBLED
    }
}

pub struct Mqtt {
    version: Version,
    stage: Stage,
    subscription: Option<Subscription>,
    inbox: Option<Inbox>,
    ping_interval: Duration,
    window: usize,
    max_packet_bytes: usize,
    may_retain: bool,
    last_packet_id: u16,
    /// By packet id: the ticket, and whether it must reach somebody.
    unconfirmed: HashMap<u16, (u64, bool)>,
    /// What is still to come of a packet too large to keep.
    skipping_bytes: usize,
}

struct Packet {
    first_byte: u8,
    /// All of them, or if they are too large only their head.
    fields: Bytes,
    is_whole: bool,
}

enum Stage {
    Connecting,
    Subscribing(Session),
    Open,
}

fn send<T>(output: &mut BytesMut, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut packet = Vec::new();
    let outcome = write(&mut packet);
    output.extend_from_slice(&packet);
    outcome
}

fn refusal(answer: &Answer) -> Error {
    let explanation = answer.explanation().map(|text| format!(" ({})", printable(text)));
    Error::Mqtt(Reason::of(answer.code), explanation.unwrap_or_default())
}

/// A broker gives a client up after one and a half keep-alives, which this makes two heartbeats, as on our side.
/// It also lets a batch that is sent once a heartbeat take the place of a ping.
fn keep_alive_s(heartbeat: Duration) -> u16 {
    (heartbeat.as_secs() * 4).div_ceil(3) as u16
}

impl Mqtt {
    pub fn new(endpoint: &Endpoint, login: &Login, offer: Offer, output: &mut BytesMut) -> Mqtt {
        let clean = login.subscription.as_ref().is_none_or(|subscription| subscription.durable.is_none());
        let mut properties = Vec::new();
        let prefetch = login.subscription.as_ref().and_then(|subscription| subscription.prefetch).unwrap_or(PREFETCH);
        write_number(&mut properties, Id::ReceiveMaximum, prefetch.to_be_bytes());
        if !clean {
            write_number(&mut properties, Id::SessionExpiry, u32::MAX.to_be_bytes());
        }
        let will = login.will.as_ref().filter(|_| offer.will != WillMode::Absent);
        let will = will.map(|(key, body)| (topic_of(key), body));
        let hello = Hello {
            clean,
            keep_alive_s: keep_alive_s(endpoint.heartbeat),
            properties: &properties,
            client_id: &login.client_id,
            will: will.as_ref().map(|(topic, body)| (topic.as_str(), &body[..])),
            retain_will: offer.will == WillMode::Retained,
            user: endpoint.user.as_deref(),
            password: endpoint.password.as_deref(),
        };
        send(output, |out| hello.write(out, offer.version));
        Mqtt {
            version: offer.version,
            stage: Stage::Connecting,
            subscription: login.subscription.clone(),
            inbox: None,
            ping_interval: endpoint.heartbeat.mul_f32(1.2),
            // Version 3.1.1 has no way to say, and servers of that age take few.
            window: 16,
            max_packet_bytes: MAX_PACKET_BYTES,
            // A broker that took the will only without the flag takes no other message with it.
            may_retain: offer.will != WillMode::NotRetained,
            last_packet_id: 0,
            unconfirmed: HashMap::default(),
            skipping_bytes: 0,
        }
    }

    /// Returns the session once the connection is open.
    fn shake_hands(&mut self, Buffers { input, output }: &mut Buffers) -> Result<Option<Session>, Error> {
        while let Some(&first_byte) = input.first() {
            match self.stage {
                Stage::Connecting if first_byte != packet::CONNACK => return Err(GARBLED),
                Stage::Connecting => {
                    let Some(connack) = self.next_packet(input)? else { break };
                    let session = self.accept(&connack.fields)?;
                    let Some(subscription) = &self.subscription else { return Ok(Some(session)) };
                    self.subscribe(subscription, output);
                    self.stage = Stage::Subscribing(session);
                }
                Stage::Subscribing(session) if first_byte == packet::SUBACK => {
                    let Some(suback) = self.next_packet(input)? else { break };
                    return self.check_subscribed(&suback).map(|()| Some(session));
                }
                // A session may send what it had kept ahead of its SUBACK, which `read` then checks.
                Stage::Subscribing(session) => return Ok(Some(session)),
                Stage::Open => break,
            }
        }
        Ok(None)
    }

    fn accept(&mut self, connack: &[u8]) -> Result<Session, Error> {
        let [flags, rest @ ..] = connack else { return Err(GARBLED) };
        let answer = Answer::read(Reader(Some(rest).filter(|rest| !rest.is_empty()).ok_or(GARBLED)?))?;
        if answer.code != packet::SUCCESS {
            return Err(refusal(&answer));
        }
        let number = |id| answer.properties.number(id);
        if self.version == Version::V5 {
            self.window = number(Id::ReceiveMaximum).unwrap_or(u16::MAX.into()) as usize;
            self.max_packet_bytes = number(Id::MaximumPacketSize).map_or(MAX_PACKET_BYTES, |bytes| bytes as usize);
            self.may_retain &= number(Id::RetainAvailable) != Some(0);
        }
        if let Some(seconds @ 1..) = number(Id::ServerKeepAlive) {
            let required = Duration::from_secs(seconds.into()).mul_f32(0.9);
            self.ping_interval = if self.ping_interval.is_zero() { required } else { self.ping_interval.min(required) };
        }
        let expiry_s = number(Id::SessionExpiry).filter(|&seconds| seconds != u32::MAX);
        let expiry = expiry_s.map(|seconds| Duration::from_secs(seconds.into()));
        Ok(Session { is_new: flags & 1 == 0, expiry, queue: None })
    }

    fn subscribe(&self, subscription: &Subscription, output: &mut BytesMut) {
        let shared = subscription.durable.as_ref().filter(|durable| durable.member.is_some());
        let group = shared.map(|durable| format!("$share/{}/", durable.name)).unwrap_or_default();
        let filters = subscription.patterns.iter().map(|pattern| format!("{group}{}", topic_of(pattern)));
        send(output, |out| packet::write_subscribe(out, self.version, 1, filters));
    }

    fn check_subscribed(&self, suback: &Packet) -> Result<(), Error> {
        let codes = packet::read_suback(Reader(&suback.fields), self.version)?;
        if !codes.iter().all(|code| matches!(code, 1 | 2)) {
            return Err(Error::Refused("no subscription at QoS 1 is granted; check the user's permissions".into()));
        }
        Ok(())
    }

    fn next_packet(&mut self, input: &mut BytesMut) -> Result<Option<Packet>, Error> {
        let skipped = self.skipping_bytes.min(input.len());
        input.advance(skipped);
        self.skipping_bytes -= skipped;
        let Some((Header { first_byte, field_bytes }, after)) = Header::split(input)? else { return Ok(None) };
        let durable = self.subscription.as_ref().map(|subscription| subscription.durable.as_ref());
        let for_inbox = if self.inbox.is_some() { MAX_ORDER_BYTES } else { 0 };
        let max_body_bytes =
            durable.map_or(for_inbox, |it| it.map_or(MAX_PACKET_BYTES, |durable| durable.max_body_bytes));
        let kept = if field_bytes > max_body_bytes + HEAD_BYTES { HEAD_BYTES } else { field_bytes };
        if after.len() < kept {
            return Ok(None);
        }
        input.advance(input.len() - after.len());
        self.skipping_bytes = field_bytes - kept;
        Ok(Some(Packet { first_byte, fields: input.split_to(kept).freeze(), is_whole: kept == field_bytes }))
    }

    fn answer(&mut self, mut puback: Reader) -> Option<Event> {
        let (ticket, mandatory) = self.unconfirmed.remove(&puback.u16().ok()?)?;
        let verdict = match puback.u8().unwrap_or(packet::SUCCESS) {
            packet::NO_SUBSCRIBERS if mandatory => Verdict::Refused(Refusal::NoSubscriber),
            ..packet::FAILURE => Verdict::Confirmed,
            code => match Reason::of(code) {
                // Mosquitto gives this in a PUBACK, where the standard has no place for it.
                Reason::PacketTooLarge => Verdict::TooLarge,
                Reason::QuotaExceeded | Reason::MessageRateTooHigh => Verdict::Throttled,
                Reason::NotAuthorized | Reason::RetainNotSupported => Verdict::Refused(Refusal::Forbidden),
                _ => Verdict::Refused(Refusal::NotAccepted),
            },
        };
        Some(Event::Answer(ticket, verdict))
    }

    /// A message that cannot be read past its packet id is still answered, so that it does not stop the others.
    fn read_delivery(&self, publish: &Packet, delivery: &mut Delivery) -> Result<(), Fault> {
        let mut fields = Reader(&publish.fields);
        delivery.key = key_of(fields.binary()?);
        let has_packet_id = publish.first_byte & 0b110 != 0;
        delivery.tag = if has_packet_id { fields.u16()?.into() } else { 0 };
        let properties = fields.server_properties(self.version).ok().filter(|_| publish.is_whole);
        delivery.is_skipped = properties.is_none();
        delivery.id = properties.unwrap_or_default().iter().find_map(|property| match property.value {
            Value::Pair(ID, id) => Some(id.to_owned()),
            _ => None,
        });
        if delivery.is_skipped { &[] } else { fields.0 }.clone_into(&mut delivery.body);
        Ok(())
    }

    fn free_packet_id(&self, ticket: u64) -> u16 {
        let mut id = self.last_packet_id;
        loop {
            id = id % u16::MAX + 1;
            if self.unconfirmed.get(&id).is_none_or(|&(holder, _)| holder == ticket || holder + RESERVED_FOR < ticket) {
                return id;
            }
        }
    }
}

/// Version 3.1.1 has no properties, so the id joins a body that is a JSON object. An object with an id of its own goes
/// under `body`, so that the two are never confused.
fn with_id<'a>(body: &'a [u8], id: Option<&str>) -> Cow<'a, [u8]> {
    let (Some(id), Some(rest)) = (id, body.trim_ascii_start().strip_prefix(b"{")) else { return body.into() };
    let parts: [&[u8]; 3] = match serde_json::from_slice::<HashMap<String, IgnoredAny>>(body) {
        Ok(members) if members.contains_key(ID) => [br#","body":"#, body, b"}"],
        Ok(members) if !members.is_empty() => [b",", rest, b""],
        _ => return body.into(),
    };
    [format!(r#"{{"{ID}":"{id}""#).as_bytes(), parts[0], parts[1], parts[2]].concat().into()
}

fn properties(message: &Outgoing) -> Vec<u8> {
    let mut properties = Vec::new();
    let content_type = Properties::parse(message.properties).and_then(|it| it.get(Property::ContentType));
    if let Some(text) = content_type.filter(|text| is_text(text)) {
        write_property(&mut properties, Id::ContentType, &[text]);
    }
    if let Some(id) = message.id {
        write_property(&mut properties, Id::User, &[ID.as_bytes(), id.as_bytes()]);
    }
    properties
}

impl Protocol for Mqtt {
    fn publish(&mut self, ticket: u64, message: Outgoing, output: &mut BytesMut) -> Result<(), Unfit> {
        let mut buffer = Vec::new();
        let topic = from_key(message.key.as_bytes(), &mut buffer).ok_or(Unfit::BadTopic)?;
        let (properties, body) = match self.version {
            Version::V3 => (Vec::new(), with_id(message.body, message.id)),
            Version::V5 => (properties(&message), message.body.into()),
        };
        let (id, retain) = (self.free_packet_id(ticket), message.retain && self.may_retain);
        let publish = Outbound { topic, qos: 1, retain, is_repeat: false, id, properties: &properties, body: &body };
        if !send(output, |out| publish.write(out, self.version, self.max_packet_bytes)) {
            return Err(Unfit::TooLarge);
        }
        self.last_packet_id = id;
        self.unconfirmed.insert(id, (ticket, message.mandatory));
        Ok(())
    }

    fn read(&mut self, buffers: &mut Buffers, delivery: &mut Delivery) -> Result<Option<Event>, Error> {
        if !matches!(self.stage, Stage::Open) {
            return Ok(self.shake_hands(buffers)?.map(Event::Open).inspect(|_| self.stage = Stage::Open));
        }
        while let Some(packet) = self.next_packet(&mut buffers.input)? {
            match packet.first_byte {
                packet::PUBLISH..=packet::LAST_PUBLISH => {
                    self.read_delivery(&packet, delivery)?;
                    if self.subscription.as_ref().is_none_or(|subscription| subscription.durable.is_none()) {
                        self.settle(delivery.tag, true, &mut buffers.output);
                    }
                    return Ok(Some(match self.inbox {
                        Some(_) => Event::Inbox(Mqtt::inbox_event(&packet, delivery)),
                        None => Event::Delivery,
                    }));
                }
                packet::PINGRESP => return Ok(Some(Event::Pong)),
                packet::PUBACK => {
                    if let Some(answer) = self.answer(Reader(&packet.fields)) {
                        return Ok(Some(answer));
                    }
                }
                packet::SUBACK if self.inbox.is_some() => {
                    if let Some(refusal) = self.take_inbox_suback(&packet, &mut buffers.output)? {
                        return Ok(Some(Event::Inbox(refusal)));
                    }
                }
                packet::SUBACK => self.check_subscribed(&packet)?,
                packet::DISCONNECT => {
                    return Err(match Answer::read(Reader(&packet.fields)) {
                        Ok(why) if why.code == Reason::PacketTooLarge as u8 => Error::TooLarge(None),
                        Ok(why) if why.code >= packet::FAILURE => refusal(&why),
                        _ => Error::HungUp,
                    });
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// MQTT cannot refuse a message, only be done with it.
    fn settle(&mut self, tag: u64, _accepted: bool, output: &mut BytesMut) {
        if tag != 0 {
            send(output, |out| packet::write_ack(out, self.version, packet::PUBACK, tag as u16, packet::SUCCESS));
        }
    }

    fn open_inbox(&mut self, inbox: &Inbox, output: &mut BytesMut) {
        self.subscribe_to_inbox(inbox, output);
    }

    fn remove_from_inbox(&mut self, receipt: &Receipt, output: &mut BytesMut) {
        if let Receipt::Retained { key, .. } = receipt {
            self.clear_retained(key, output);
        }
    }

    fn heartbeat(&mut self, output: &mut BytesMut) {
        output.extend_from_slice(&[packet::PINGREQ, 0]);
    }

    fn goodbye(&mut self, output: &mut BytesMut) {
        output.extend_from_slice(&[packet::DISCONNECT, 0]);
    }

    fn heartbeat_interval(&self) -> Duration {
        self.ping_interval
    }

    fn window(&self) -> usize {
        self.window
    }

    fn reply_bytes(&self) -> (u64, u64) {
        (4, 2)
    }
}
