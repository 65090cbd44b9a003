//! The flags that several verbs for policies and grants share, under the names that `pulsar-admin` gives them.

use crate::model::policy::DispatchRate;
use crate::model::records::Grant;
use crate::model::units;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Switch {
    #[arg(short, long, alias = "enable-delete-while-inactive")]
    pub enable: bool,
    #[arg(short, long, alias = "disable-delete-while-inactive")]
    disable: bool,
}

const COUNT_FLAGS: [&str; 13] = [
    "maxNum",
    "max-producers",
    "max-producers-per-topic",
    "max-consumers",
    "max-consumers-per-topic",
    "max-consumers-per-subscription",
    "max-subscriptions-per-topic",
    "max-topics-per-namespace",
    "max-unacked-messages-per-topic",
    "max-unacked-messages-per-consumer",
    "max-unacked-messages-per-subscription",
    "max-message-size",
    "interval",
];

#[derive(clap::Args)]
pub struct Count {
    /// 0 for no limit
    #[arg(short = 'c', short_aliases = ['m', 'p', 's', 't', 'i'], long, aliases = COUNT_FLAGS, allow_negative_numbers = true)]
    pub count: i32,
}

#[derive(clap::Args)]
pub struct Dispatch {
    /// Messages in each period; -1 for no limit
    #[arg(long, alias = "md", default_value_t = -1, allow_negative_numbers = true)]
    msg_dispatch_rate: i32,
    /// Bytes in each period, such as 10M; -1 for no limit
    #[arg(long, default_value = "-1", value_parser = units::bytes, allow_hyphen_values = true)]
    byte_dispatch_rate: i64,
    /// A bare number is seconds
    #[arg(long, default_value = "1", value_parser = units::seconds)]
    dispatch_rate_period: i32,
    /// Allow this much more than is being published
    #[arg(long)]
    relative_to_publish_rate: bool,
}

impl Dispatch {
    pub fn rate(self) -> DispatchRate {
        DispatchRate {
            messages: self.msg_dispatch_rate,
            bytes: self.byte_dispatch_rate,
            is_relative: self.relative_to_publish_rate,
            period_seconds: self.dispatch_rate_period,
        }
    }
}

#[derive(clap::Args)]
pub struct Grants {
    #[arg(short, long)]
    pub role: String,
    /// produce, consume, or both with a comma
    #[arg(short, long, value_delimiter = ',', required = true, value_parser = grant)]
    pub actions: Vec<Grant>,
}

fn grant(name: &str) -> serde_json::Result<Grant> {
    serde_json::from_value(name.to_lowercase().into())
}
