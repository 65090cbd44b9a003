//! What is known of a connected client, and the habits of its library.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Library {
    Java,
    /// Python's and Node's clients are built on it.
    Cpp,
    Go,
    #[default]
    Other,
}

/// One connection. Its producers and consumers share this.
#[derive(Debug, Default)]
pub struct Client {
    pub address: String,
    pub version: String,
    pub library: Library,
}

impl Client {
    pub fn new(address: String, version: String) -> Client {
        let library = if version.starts_with("Pulsar Go") || version.starts_with("Pulsar-Go") {
            Library::Go
        } else if version.starts_with("Pulsar-CPP") {
            Library::Cpp
        } else if version.starts_with("Pulsar-Java") || version.starts_with(char::is_numeric) {
            Library::Java
        } else {
            Library::Other
        };
        Client { address, version, library }
    }

    /// Its address without the port.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }
}
