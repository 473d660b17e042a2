//! Why a connection failed, in words for the user.

use std::io;
use std::time::Duration;

use tokio_rustls::rustls;

use crate::wire::mqtt::fault::Reason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It has no `source`, so that a broken socket is never taken for a closed standard output.
    #[error("{0}")]
    Socket(io::Error),
    #[error("TLS failed: {0}{advice}", advice = tls_advice(.0))]
    Tls(io::Error),
    #[error("the far end closed the connection")]
    HungUp,
    #[error("the far end does not speak {0}; check the URL's scheme and port")]
    Garbled(&'static str),
    #[error("no answer for {0:.0?}")]
    NoAnswer(Duration),
    #[error("no confirm for {0:.0?}")]
    NoConfirm(Duration),
    /// RabbitMQ 3.10's MQTT plugin does this for good once it has met a message that is too large.
    #[error("no confirm for {0:.0?}, although the far end answers pings")]
    Stalled(Duration),
    #[error("no heartbeat for {0:.0?}")]
    NoHeartbeat(Duration),
    #[error("the far end said: {0}")]
    Refused(String),
    /// An MQTT broker's reason for refusing or ending the connection, and any explanation.
    #[error("the far end said: {0:?}{1}")]
    Mqtt(Reason, String),
    /// With the most that it takes, if it says.
    #[error("the far end found a message too large")]
    TooLarge(Option<usize>),
    #[error("the far end does not let this user publish on {}", printable(&.0.text))]
    Forbidden(QuotedKey),
}

impl Error {
    /// Whether the far end may have closed the connection, or stalled, over a message that it will not take.
    pub fn may_be_about_a_message(&self) -> bool {
        use Reason::*;
        match self {
            Error::Mqtt(reason, _) => !matches!(
                reason,
                ServerBusy
                    | ShuttingDown
                    | KeepAliveTimeout
                    | TakenOver
                    | AdministrativeAction
                    | UseAnotherServer
                    | ServerMoved
                    | MaximumConnectTime
            ),
            other => matches!(other, Error::HungUp | Error::Stalled(_)),
        }
    }

    /// Whether the far end says that messages came too fast.
    pub fn is_about_the_rate(&self) -> bool {
        use Reason::*;
        matches!(self, Error::Mqtt(MessageRateTooHigh | QuotaExceeded | ReceiveMaximumExceeded, _))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Error::HungUp,
            // In TLS 1.3 a server judges the client's certificate only after the handshake.
            _ if matches!(tls_cause(&error), Some(rustls::Error::AlertReceived(_))) => Error::Tls(error),
            _ => Error::Socket(error),
        }
    }
}

fn tls_cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn tls_advice(error: &io::Error) -> &'static str {
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};
    match tls_cause(error) {
        Some(rustls::Error::InvalidCertificate(fault)) => certificate_advice(fault),
        Some(rustls::Error::InvalidMessage(_)) => "; the far end may not speak TLS, so check the URL's scheme and port",
        Some(rustls::Error::AlertReceived(CertificateRequired | UnknownCA | BadCertificate)) => {
            "; the far end wants a client certificate from an authority that it trusts"
        }
        _ => "",
    }
}

fn certificate_advice(fault: &rustls::CertificateError) -> &'static str {
    use rustls::CertificateError::*;
    match fault {
        UnknownIssuer | BadSignature => "; give its authority as `ca`, or with --ca",
        NotValidForName | NotValidForNameContext { .. } => {
            "; the server's certificate must have the URL's host in its subjectAltName, and a common name does not count"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "; check this machine's clock, and then the dates of the server's certificate"
        }
        // rustls passes these on from webpki, with no variant of its own.
        Other(cause) if cause.to_string().contains("UnsupportedCertVersion") => {
            "; the server's certificate is X.509 version 1. Issue it again with a subjectAltName, \
             which `openssl x509 -req` takes from -extfile"
        }
        Other(cause) if cause.to_string().contains("CaUsedAsEndEntity") => {
            "; the server presents an authority's certificate as its own. Issue it one with basicConstraints=CA:FALSE \
             and a subjectAltName"
        }
        _ => {
            "; issue the server an X.509 version 3 certificate with a subjectAltName, for serverAuth, signed with SHA-256"
        }
    }
}

/// A routing key as a refusal gives it, which has no room for all of a long one.
#[derive(Debug)]
pub struct QuotedKey {
    pub(super) text: String,
    pub(super) is_cut: bool,
}

impl QuotedKey {
    pub fn may_be(&self, key: &str) -> bool {
        if self.is_cut { key.starts_with(&self.text) } else { key == self.text }
    }
}

/// The far end's words, fit for a log.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
