//! One request, and how its answer is shown.

use serde_json::Value;

use crate::cli::output::{self, cell};
use crate::client::AdminClient;

pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub body: Value,
}

pub fn request(method: &'static str, path: String) -> Request {
    Request { method, path, body: Value::Null }
}

impl Request {
    pub fn with(self, body: impl serde::Serialize) -> Request {
        Request { body: serde_json::json!(body), ..self }
    }

    /// Prints a list of names a line each, and anything else as JSON.
    pub fn send(self, client: &AdminClient) -> anyhow::Result<()> {
        let reply = client.send(self.method, &self.path, &self.body)?.accepted()?;
        match (reply.json(), reply.header("x-ebbline-messages")) {
            (_, Some(count)) => output::line(format!("{count} messages acknowledged")),
            (Value::Null, _) if self.method != "GET" => Ok(()),
            (Value::Array(names), _) if !names.iter().any(Value::is_object) => {
                names.iter().try_for_each(|name| output::line(cell(name)))
            }
            (value, _) => output::json(&value),
        }
    }
}
