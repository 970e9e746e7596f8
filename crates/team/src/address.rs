//! `[team]`, and what its URL says of the way to the database.

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use rustls_platform_verifier::BuilderVerifierExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};
use turnhouse_home::{paths, template, text};
use url::form_urlencoded;

use crate::error::TeamError;

/// After this much silence a connection counts as lost.
pub(crate) const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Team")]
pub struct TeamSettings {
    pub database_url: String,
}

pub(crate) struct Address {
    pub(crate) config: Config,
    /// The only authorities to trust. With none, the system's are.
    roots: Option<PathBuf>,
}

impl TeamSettings {
    /// Those that the URL is filled from. They may hold its password.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        template::variables(&self.database_url).filter(|name| !template::is_public(name))
    }

    /// Checks what can be checked without the environment.
    pub fn check(&self) -> Result<(), TeamError> {
        match template::variables(&self.database_url).next() {
            Some(_) => Ok(()),
            None => Address::parse(&self.database_url).map(drop),
        }
    }

    /// The URL with its variables filled in, for another role.
    pub(crate) fn url_for(&self, role: &str, password: &str) -> Result<String, TeamError> {
        let url = self.url()?;
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let place = rest.split_once('@').map_or(rest, |(_, place)| place);
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        let kept =
            query.split('&').filter(|it| !it.starts_with("user=") && !it.starts_with("password="));
        let url =
            format!("{scheme}://{role}:{password}@{place}?{}", Vec::from_iter(kept).join("&"));
        Ok(url.trim_end_matches('?').to_owned())
    }

    pub(crate) fn address(&self) -> Result<Address, TeamError> {
        Address::parse(&self.url()?)
    }

    fn url(&self) -> Result<String, TeamError> {
        let url = template::fill(self.database_url.trim(), |name| std::env::var(name).ok());
        url.map_err(|name| TeamError::Unset(name.into()))
    }
}

impl Address {
    /// Every `sslmode` but `disable` means `verify-full`. So does none, unless the server is on this machine.
    fn parse(url: &str) -> Result<Self, TeamError> {
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(TeamError::Url("it is not PostgreSQL's".into()));
        }
        // The rest of a password would be taken for the host, and so be looked up and recorded.
        if url.matches('@').count() > 1 {
            return Err(TeamError::Url(
                "it has more than one @, and any but the one before the host has to be %40".into(),
            ));
        }
        let host_at = url.find('@').unwrap_or(0);
        let (base, query) = url[host_at..]
            .split_once('?')
            .map_or((url, ""), |(place, query)| (&url[..host_at + place.len()], query));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            match form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = Some(value),
                Some((key, value)) if key == "sslrootcert" => roots = Some(value),
                _ => others.push(pair),
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error| {
                TeamError::Url(
                    std::error::Error::source(&error).map_or(String::new(), ToString::to_string),
                )
            })?;
        if config.get_hosts().is_empty() {
            return Err(TeamError::Url("it names no host".into()));
        }
        let is_here = config.get_hosts().iter().all(is_here)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let mode = match mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_here && roots.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                SslMode::Require
            }
            Some(_) => return Err(TeamError::Url("its sslmode is unknown".into())),
        };
        let roots = roots.filter(|it| it != "system").map(|path| {
            paths::expand(&path)
                .ok_or_else(|| TeamError::Url("its sslrootcert must start with / or ~/".into()))
        });
        config
            .ssl_mode(mode)
            .application_name("turnhouse")
            // A standby would give old answers.
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(SILENCE)
            .keepalives_idle(SILENCE)
            .keepalives_interval(SILENCE)
            .tcp_user_timeout(SILENCE * 3);
        Ok(Self { config, roots: roots.transpose()? })
    }

    /// It has nothing of the URL that could be a secret.
    pub(crate) fn place(&self) -> String {
        let hosts = self.config.get_hosts().iter().enumerate().map(|(at, host)| {
            let port = self.config.get_ports().get(at).unwrap_or(&5432);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => folder.display().to_string(),
            }
        });
        Vec::from_iter(hosts).join(",")
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.config.get_ssl_mode() != SslMode::Disable
    }

    pub(crate) fn tls(&self) -> Result<MakeRustlsConnect, TeamError> {
        let unverified = |why: tokio_rustls::rustls::Error| TeamError::Unverified {
            place: self.place(),
            why: why.to_string(),
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(unverified)?;
        let builder = match &self.roots {
            _ if !self.is_encrypted() => builder.with_root_certificates(RootCertStore::empty()),
            Some(path) => {
                let unusable = |why| TeamError::Roots { path: path.clone(), why };
                let pem = text::read_settings(path).map_err(|error| unusable(error.to_string()))?;
                let mut roots = RootCertStore::empty();
                if roots
                    .add_parsable_certificates(
                        CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
                    )
                    .0
                    == 0
                {
                    return Err(unusable("it holds no certificate in PEM form".into()));
                }
                builder.with_root_certificates(roots)
            }
            None => builder.with_platform_verifier().map_err(unverified)?,
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }
}

fn is_here(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_left_out_only_on_this_machine_or_when_it_is_disabled() {
        let rows = [
            ("db.example/team", true),
            ("db.example/team?sslmode=prefer", true),
            ("db.example/team?sslmode=allow", true),
            ("localhost,db.example/team", true),
            ("localhost/team?hostaddr=192.0.2.1", true),
            ("localhost/team?sslmode=require", true),
            ("localhost/team?sslrootcert=/ca.pem", true),
            ("db.example/team?sslmode=disable", false),
            ("127.0.0.1:5433/team", false),
            ("[::1]/team?sslmode=prefer", false),
            ("/team?host=/run/postgresql", false),
        ];
        for (place, is_encrypted) in rows {
            let address = Address::parse(&format!("postgres://me:secret@{place}")).unwrap();
            assert_eq!(address.is_encrypted(), is_encrypted, "{place}");
        }
    }

    #[test]
    fn a_machines_url_has_nothing_of_the_administrators_login() {
        let database_url =
            "postgresql://admin:secret@db.example/team?password=secret&sslmode=require".into();
        let url = TeamSettings { database_url }.url_for("one", "abc").unwrap();
        assert_eq!(url, "postgresql://one:abc@db.example/team?sslmode=require");
    }
}
