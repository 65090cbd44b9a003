//! `ebbline admin tenants` and `ebbline admin namespaces`.

use serde_json::json;

use super::policies;
use super::policy_flags::Grants;
use super::request::{Request, request};
use crate::cli::arguments::Properties;
use crate::cli::output;
use crate::cli::paths::namespace_path;
use crate::client::{AdminClient, encode};
use crate::model::name::Namespace;

#[derive(clap::Args)]
pub struct Tenant {
    tenant: String,
    /// Roles, separated by commas
    #[arg(short = 'r', long, value_delimiter = ',')]
    admin_roles: Vec<String>,
    /// [default: the broker's cluster]
    #[arg(short = 'c', long, value_delimiter = ',')]
    allowed_clusters: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum Tenants {
    /// List the tenants
    List,
    /// Show a tenant
    Get { tenant: String },
    /// Create a tenant
    Create(Tenant),
    /// Change a tenant
    Update(Tenant),
    /// Delete a tenant
    Delete {
        tenant: String,
        /// With its namespaces and their topics
        #[arg(short, long)]
        force: bool,
    },
}

impl Tenants {
    pub(super) fn request(self, client: &AdminClient) -> anyhow::Result<Request> {
        let path = |tenant: &str| format!("/admin/v2/tenants/{}", encode(tenant));
        let put = |method, Tenant { tenant, admin_roles, allowed_clusters }| {
            let clusters =
                if allowed_clusters.is_empty() { client.get("/admin/v2/clusters")? } else { json!(allowed_clusters) };
            anyhow::Ok(
                request(method, path(&tenant)).with(json!({ "adminRoles": admin_roles, "allowedClusters": clusters })),
            )
        };
        Ok(match self {
            Tenants::List => request("GET", "/admin/v2/tenants".into()),
            Tenants::Get { tenant } => request("GET", path(&tenant)),
            Tenants::Create(tenant) => put("PUT", tenant)?,
            Tenants::Update(tenant) => put("POST", tenant)?,
            Tenants::Delete { tenant, force } => request("DELETE", format!("{}?force={force}", path(&tenant))),
        })
    }
}

#[derive(clap::Subcommand)]
pub enum Namespaces {
    /// List a tenant's namespaces
    List { tenant: String },
    /// Create a namespace
    Create { namespace: Namespace },
    /// Delete a namespace
    Delete {
        namespace: Namespace,
        /// With its topics
        #[arg(short, long)]
        force: bool,
    },
    /// Show all of a namespace's policies
    Policies { namespace: Namespace },
    /// List a namespace's topics
    Topics { namespace: Namespace },
    /// Close every topic's open ledger, and make its clients reconnect
    Unload { namespace: Namespace },
    /// Acknowledge everything on every topic but the dead-letter ones
    ClearBacklog {
        namespace: Namespace,
        /// Only for this subscription
        #[arg(short, long, alias = "sub")]
        subscription: Option<String>,
        /// Do not ask
        #[arg(short, long)]
        force: bool,
    },
    /// Delete a subscription from every topic
    Unsubscribe {
        namespace: Namespace,
        #[arg(short, long, alias = "sub")]
        subscription: String,
    },
    /// Show what each role may do
    Permissions { namespace: Namespace },
    /// Replace what a role may do
    GrantPermission {
        namespace: Namespace,
        #[command(flatten)]
        grants: Grants,
    },
    /// Take all that away
    RevokePermission {
        namespace: Namespace,
        #[arg(short, long)]
        role: String,
    },
    /// Show which subscriptions are for certain roles only
    SubscriptionPermission { namespace: Namespace },
    /// Let only these roles use a subscription
    GrantSubscriptionPermission {
        namespace: Namespace,
        #[arg(short, long)]
        subscription: String,
        /// Separated by commas
        #[arg(long, value_delimiter = ',', required = true)]
        roles: Vec<String>,
    },
    /// Take a role off that list; without any, the subscription is for every role that may consume
    RevokeSubscriptionPermission {
        namespace: Namespace,
        #[arg(short, long)]
        subscription: String,
        #[arg(short, long)]
        role: String,
    },
    /// Show whether a subscription's name has to start with its role's
    GetSubscriptionAuthMode { namespace: Namespace },
    /// Set that
    SetSubscriptionAuthMode {
        namespace: Namespace,
        #[arg(short = 'm', long, value_parser = ["None", "Prefix"])]
        subscription_auth_mode: String,
    },
    /// Show a namespace's cluster
    GetClusters { namespace: Namespace },
    /// Show its one bundle
    Bundles { namespace: Namespace },
    /// Show a namespace's properties
    GetProperties { namespace: Namespace },
    /// Add or replace some
    SetProperties {
        namespace: Namespace,
        #[command(flatten)]
        properties: Properties,
    },
    /// Remove them all
    ClearProperties { namespace: Namespace },
    /// Show one property
    GetProperty {
        namespace: Namespace,
        #[arg(short, long)]
        key: String,
    },
    /// Set one property
    SetProperty {
        namespace: Namespace,
        #[arg(short, long)]
        key: String,
        #[arg(short, long)]
        value: String,
    },
    /// Remove one property
    RemoveProperty {
        namespace: Namespace,
        #[arg(short, long)]
        key: String,
    },
    #[command(flatten)]
    Policy(policies::Verb<Namespace>),
}

impl Namespaces {
    pub(super) fn request(self) -> anyhow::Result<Request> {
        let at = |namespace: &Namespace, rest: &str| namespace_path(namespace) + rest;
        Ok(match self {
            Namespaces::List { tenant } => request("GET", format!("/admin/v2/namespaces/{}", encode(&tenant))),
            Namespaces::Create { namespace } => request("PUT", at(&namespace, "")),
            Namespaces::Delete { namespace, force } => request("DELETE", at(&namespace, &format!("?force={force}"))),
            Namespaces::Policies { namespace } => request("GET", at(&namespace, "")),
            Namespaces::Topics { namespace } => request("GET", at(&namespace, "/topics?mode=ALL")),
            Namespaces::Unload { namespace } => request("PUT", at(&namespace, "/unload")),
            Namespaces::ClearBacklog { namespace, subscription, force } => {
                output::confirm(format!("Acknowledge the backlog of every topic in {namespace}?"), force)?;
                request(
                    "POST",
                    at(&namespace, "/clearBacklog")
                        + &subscription.map(|name| format!("/{}", encode(&name))).unwrap_or_default(),
                )
            }
            Namespaces::Unsubscribe { namespace, subscription } => {
                request("POST", at(&namespace, &format!("/unsubscribe/{}", encode(&subscription))))
            }
            Namespaces::Permissions { namespace } => request("GET", at(&namespace, "/permissions")),
            Namespaces::GrantPermission { namespace, grants: Grants { role, actions } } => {
                request("POST", at(&namespace, "/permissions/") + &encode(&role)).with(actions)
            }
            Namespaces::RevokePermission { namespace, role } => {
                request("DELETE", at(&namespace, "/permissions/") + &encode(&role))
            }
            Namespaces::SubscriptionPermission { namespace } => {
                request("GET", at(&namespace, "/permissions/subscription"))
            }
            Namespaces::GrantSubscriptionPermission { namespace, subscription, roles } => {
                request("POST", at(&namespace, "/permissions/subscription/") + &encode(&subscription)).with(roles)
            }
            Namespaces::RevokeSubscriptionPermission { namespace, subscription, role } => {
                request("DELETE", at(&namespace, &format!("/permissions/{}/{}", encode(&subscription), encode(&role))))
            }
            Namespaces::GetSubscriptionAuthMode { namespace } => {
                request("GET", at(&namespace, "/subscriptionAuthMode"))
            }
            Namespaces::SetSubscriptionAuthMode { namespace, subscription_auth_mode } => {
                request("POST", at(&namespace, "/subscriptionAuthMode")).with(subscription_auth_mode)
            }
            Namespaces::GetClusters { namespace } => request("GET", at(&namespace, "/replication")),
            Namespaces::Bundles { namespace } => request("GET", at(&namespace, "/bundles")),
            Namespaces::GetProperties { namespace } => request("GET", at(&namespace, "/properties")),
            Namespaces::SetProperties { namespace, properties } => {
                request("PUT", at(&namespace, "/properties")).with(properties.by_key())
            }
            Namespaces::ClearProperties { namespace } => request("DELETE", at(&namespace, "/properties")),
            Namespaces::GetProperty { namespace, key } => request("GET", at(&namespace, "/property/") + &encode(&key)),
            Namespaces::SetProperty { namespace, key, value } => {
                request("PUT", at(&namespace, "/properties")).with(json!({ key: value }))
            }
            Namespaces::RemoveProperty { namespace, key } => {
                request("DELETE", at(&namespace, "/property/") + &encode(&key))
            }
            Namespaces::Policy(verb) => verb.request()?,
        })
    }
}
