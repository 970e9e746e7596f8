//! What a command can ask the user for beyond its sandbox, and how the answer is remembered.

use std::path::PathBuf;

use serde_json::json;
use turnhouse_gate::trust::HostPort;
use turnhouse_process::sandbox::{SHARED_MEMORY, TERMINALS};
use turnhouse_protocol::ApprovalRequest;

const NETWORK: &str = "network";
const PATH: &str = "path";
/// Begins each `covers` of an answer. No tool's name has a space, so no tool's can.
const COVERS: &str = "widen ";

#[derive(Clone, Debug, PartialEq)]
pub enum Widening {
    /// The first is the one that is wanted now.
    Hosts(Vec<HostPort>),
    /// One that is shared with the user's other programs.
    Device(PathBuf),
}

impl Widening {
    /// None unless it is one of the two that a command can ask for.
    pub(crate) fn device(path: PathBuf) -> Option<Self> {
        [SHARED_MEMORY, TERMINALS]
            .iter()
            .any(|device| path.as_os_str() == *device)
            .then_some(Self::Device(path))
    }

    /// What an answer that lasts is stored as.
    pub fn covers(&self) -> String {
        match self {
            Self::Hosts(hosts) => {
                hosts.iter().fold(format!("{COVERS}{NETWORK}"), |all, host| format!("{all} {host}"))
            }
            Self::Device(path) => format!("{COVERS}{PATH} {}", path.display()),
        }
    }

    pub(crate) fn covered_by(covers: &str) -> Option<Self> {
        match covers.strip_prefix(COVERS)?.split_once(' ')? {
            (NETWORK, hosts) => Some(Self::Hosts(
                hosts.split(' ').flat_map(|host| host.to_owned().try_into()).collect(),
            )),
            (_, path) => Self::device(path.into()),
        }
    }

    /// Gives the request its name, its input and its reason.
    pub fn describe(&self, request: &mut ApprovalRequest) {
        request.widens = true;
        let (name, input, reason) = match self {
            Self::Hosts(hosts) => {
                let Some((to, also)) = hosts.split_first() else { return };
                request.also = also.iter().map(HostPort::to_string).collect();
                let reason = match &request.also[..] {
                    [] => "a command, which could send it whatever it can read".to_owned(),
                    also => format!(
                        "a command. Your package managers also use {}, so the answer holds for all",
                        also.join(", ")
                    ),
                };
                (NETWORK, json!({"host": to.host(), "port": to.port}), reason)
            }
            Self::Device(path) => {
                let exposed = match path.ends_with("shm") {
                    true => "read and change the shared memory of your other programs",
                    false => "read and write your other terminals",
                };
                let reason = format!(
                    "a command that has failed without it, and then runs again. Commands could {exposed}"
                );
                (PATH, json!({"path": path}), reason)
            }
        };
        request.name = name.into();
        request.input = input.as_object().cloned().unwrap_or_default();
        request.reason = Some(reason);
    }

    /// What a request that [`describe`](Self::describe) has filled in asks for.
    pub fn asked_by(request: &ApprovalRequest) -> Option<Self> {
        let input = serde_json::Value::from(request.input.clone());
        match &*request.name {
            _ if !request.widens => None,
            NETWORK => {
                let host = input["host"].as_str()?;
                let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
                let all =
                    [format!("{host}:{}", input["port"])].into_iter().chain(request.also.clone());
                Some(Self::Hosts(all.flat_map(HostPort::try_from).collect()))
            }
            _ => Self::device(input["path"].as_str()?.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_comes_back_whole_from_its_request_and_from_its_answer() {
        let hosts =
            ["[fd00::1]:8080", "example.com:443"].map(|host| host.to_owned().try_into().unwrap());
        for widening in [Widening::Hosts(hosts.into()), Widening::Device(SHARED_MEMORY.into())] {
            let mut request = ApprovalRequest::default();
            widening.describe(&mut request);
            assert_eq!(Widening::asked_by(&request).as_ref(), Some(&widening));
            assert_eq!(Widening::covered_by(&widening.covers()), Some(widening));
        }
    }
}
