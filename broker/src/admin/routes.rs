//! What the groups of routes have in common: their state, and the stems of their paths.

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};

use crate::model::refusal::Refusal;
use crate::node::Node;
use crate::node::site::Site;

pub const HEALTH: &str = "/admin/v2/brokers/health";
pub const STATUS: &str = "/status.html";
pub const SESSION: &str = "/ebbline/v1/session";
pub const TOPIC_LIST: &str = "/ebbline/v1/topics";
pub const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
pub const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";
pub const OWN_NAMESPACE: &str = "/ebbline/v1/namespaces/{tenant}/{namespace}";
pub const OWN_TOPIC: &str = "/ebbline/v1/topics/{tenant}/{namespace}/{topic}";
pub const OWN_SUBSCRIPTION: &str = "/ebbline/v1/topics/{tenant}/{namespace}/{topic}/subscriptions/{subscription}";

#[derive(Clone)]
pub struct App {
    pub node: Arc<Node>,
    pub site: Arc<Site>,
}

pub type Routes = Router<App>;

pub fn unsupported(method: &Method, uri: &Uri) -> Refusal {
    Refusal::unsupported(format!("{method} {} is not supported by Ebbline", uri.path()))
}
