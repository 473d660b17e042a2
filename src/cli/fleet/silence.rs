//! Why a vehicle may not have answered, as far as its presence tells.

use super::ordering::unix_time;
use crate::cli::output::screen::printable;
use crate::client::{Endpoint, TopicTemplate};
use crate::fleet::{self, Vehicle};
use crate::topic;

/// The vehicles that the broker knows. It is empty if this user may not list them.
pub struct KnownVehicles(Vec<Vehicle>);

impl KnownVehicles {
    pub async fn read(endpoint: &Endpoint, template: &TopicTemplate) -> KnownVehicles {
        let now_s = unix_time().unwrap_or_default().as_secs_f64();
        KnownVehicles(fleet::list_vehicles(endpoint, template, now_s).await.unwrap_or_default())
    }

    pub fn describe(&self, name: &str) -> String {
        let state = match self.0.iter().find(|vehicle| vehicle.name == name) {
            None if self.0.is_empty() => String::new(),
            None => {
                let meant = topic::misspelt(name, self.0.iter().map(|vehicle| vehicle.name.as_str()));
                let hint = meant.map(|meant| format!(" (did you mean {}?)", printable(meant)));
                format!(", and the broker knows no vehicle of this name{}", hint.unwrap_or_default())
            }
            Some(Vehicle { state, .. }) if state.contains_key("version") && !state.contains_key("rules") => {
                ", and it has no [remote] for this broker".into()
            }
            Some(Vehicle { online: Some(false), .. }) => ", as it is offline".into(),
            Some(Vehicle { online: Some(true), .. }) => ", though it is online".into(),
            Some(Vehicle { online: None, .. }) => String::new(),
        };
        format!("no answer yet{state}")
    }
}
