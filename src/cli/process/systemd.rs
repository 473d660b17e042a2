//! What `run` tells systemd. Without `NOTIFY_SOCKET` and `WATCHDOG_USEC`, all of it does nothing.

use std::convert::Infallible;

use sd_notify::NotifyState;

use crate::local::Remote;

/// Reports readiness, after the start and after every reload, failed ones too. `systemctl status` shows the first line
/// of `status`.
pub fn ready(status: &str) {
    // systemd would read each further line as a command.
    notify(&[NotifyState::Ready, NotifyState::Status(status.lines().next().unwrap_or_default())]);
}

pub fn reloading() {
    notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("")]);
}

/// Pings systemd's watchdog. Each ping first waits for the broker's thread to answer, so systemd restarts a gateway
/// that hangs.
pub async fn feed_watchdog(broker: &Remote) -> Infallible {
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        while broker.call(|_| ()).await.is_some() {
            notify(&[NotifyState::Watchdog]);
            tokio::time::sleep(timeout / 2).await;
        }
    }
    std::future::pending().await
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
}
