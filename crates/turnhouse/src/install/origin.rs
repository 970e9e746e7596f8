//! Where an extension comes from, and fetching it from there.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use turnhouse_gate::trust::Source;
use turnhouse_home::{Home, files, text};
use turnhouse_host::manifest::{Manifest, ManifestError, Runs};
use turnhouse_plugin::{
    manifests::{CLAUDE, MCPB, OWN, SKILL, SYNAPS},
    marketplace::{Location, Marketplace},
};

use super::{InstallError, MAX_BYTES, archive, git};
use crate::failure::{Failure, invalid_manifest};

const ARCHIVES: [&str; 7] = [".zip", ".mcpb", ".dxt", ".skill", ".tar.gz", ".tgz", ".tar"];
const INDEX: &str = "marketplace.json";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const NAMES_SHOWN: usize = 40;

/// The extension that is in the binary, and is installed by this name.
const SHIPPED: &str = "secret-guard";
const SHIPPED_FILES: [(&str, &str); 3] = [
    (OWN, include_str!("../../../../extensions/kits/python/examples/secret-guard/extension.json")),
    (
        "secret_guard.py",
        include_str!("../../../../extensions/kits/python/examples/secret-guard/secret_guard.py"),
    ),
    ("turnhouse.py", include_str!("../../../../extensions/kits/python/turnhouse.py")),
];

/// What the user asked to install. An update asks for the same again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A whole path, or a URL.
    location: String,
    #[serde(rename = "ref")]
    pub(crate) revision: Option<String>,
    subdir: Option<String>,
    /// Its name in the marketplace there.
    plugin: Option<String>,
}

/// A plugin's files, not yet checked.
pub(crate) struct Fetched {
    /// Canonical.
    folder: PathBuf,
    /// That of its folder, repository or archive.
    name: String,
    pub(crate) source: Source,
    /// Whether it is one of the user's own folders, and not a copy.
    is_in_place: bool,
    is_an_archive: bool,
    /// What its marketplace says of it.
    listing: Option<Map<String, Value>>,
}

impl Origin {
    pub(crate) fn new(
        typed: &str,
        revision: Option<String>,
        subdir: Option<String>,
        plugin: Option<String>,
    ) -> Result<Self, Failure> {
        let mut origin = Self { location: typed.to_owned(), revision, subdir, plugin };
        if let Ok(path) = Path::new(typed).canonicalize() {
            let not_text = |_| Failure::Usage("its path is not UTF-8; rename it".into());
            origin.location = path.into_os_string().into_string().map_err(not_text)?;
        } else if let Some((repository, revision, folder)) = git::of_page(typed) {
            origin.location = repository.to_owned();
            origin.revision.get_or_insert(revision.to_owned());
            origin.subdir = origin.subdir.or(folder.map(Into::into));
        } else if typed != SHIPPED && !typed.contains(':') {
            return Err(Failure::Usage(format!(
                "{typed} is neither a folder nor a git URL nor an archive"
            )));
        }
        Ok(origin)
    }

    /// Whatever has to be downloaded or unpacked goes in `scratch`. `id` can stand in for the name of a plugin in a
    /// marketplace.
    pub(crate) async fn fetch(
        &mut self,
        scratch: &Path,
        id: Option<&str>,
    ) -> Result<Fetched, Failure> {
        let fetched = self.fetch_location(&scratch.join("origin")).await?;
        let is_a_plugin = self.plugin.is_none()
            && [OWN, SYNAPS, CLAUDE, SKILL].iter().any(|it| fetched.folder.join(it).exists());
        let marketplace = if is_a_plugin {
            None
        } else {
            Marketplace::find(&fetched.folder).map_err(InstallError::from)?
        };
        let Some(marketplace) = marketplace else {
            let misplaced = || {
                Failure::Usage(
                    "--plugin is for a marketplace, and this has no marketplace.json".into(),
                )
            };
            return if self.plugin.is_some() { Err(misplaced()) } else { Ok(fetched) };
        };
        let names = Vec::from_iter(marketplace.plugins.iter().map(|entry| entry.name.as_str()));
        let wanted = self
            .plugin
            .as_deref()
            .or(id.filter(|id| names.contains(id)))
            .or(names.first().copied().filter(|_| names.len() == 1));
        let Some(entry) =
            marketplace.plugins.iter().find(|entry| Some(entry.name.as_str()) == wanted)
        else {
            return Err(Failure::Usage(choose_among(&names, wanted)));
        };
        self.plugin = Some(entry.name.clone());
        let mut listed = match marketplace.locate(entry).map_err(InstallError::from)? {
            Location::Beside(path) => fetched.narrowed(&path)?,
            Location::Other(kind) => return Err(InstallError::SourceKind(kind).into()),
            // A stranger's index must not choose among the user's own files.
            Location::Git { url, .. } if is_local(&url) && !is_local(&self.location) => {
                return Err(InstallError::Outside(url.into()).into());
            }
            Location::Git { url, revision, subdir } => {
                let elsewhere = Self { location: url, revision, subdir, plugin: None };
                let mut listed = elsewhere.fetch_location(&scratch.join("listed")).await?;
                listed.source.marketplace = Some(fetched.source.origin);
                listed
            }
        };
        listed.name.clone_from(&entry.name);
        listed.listing = Some(entry.manifest.clone());
        Ok(listed)
    }

    async fn fetch_location(&self, scratch: &Path) -> Result<Fetched, Failure> {
        let Self { location, revision, subdir, .. } = self;
        let into = scratch.join("files");
        files::create_folder(&into)?;
        let path = Path::new(location);
        let last = location
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .trim_end_matches('/');
        let last = last.rsplit(['/', ':']).next().unwrap_or_default();
        let stem = ARCHIVES.iter().find_map(|ending| last.strip_suffix(ending));
        let is_a_download = location.starts_with("http") && (stem.is_some() || last == INDEX);
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        let mut fetched = Fetched {
            folder: into.canonicalize()?,
            name: stem.unwrap_or(last).to_owned(),
            source: Source {
                origin: turnhouse_home::logins::remove(
                    location.split('?').next().unwrap_or_default(),
                ),
                revision: revision.clone(),
                ..Source::default()
            },
            is_in_place: false,
            is_an_archive: false,
            listing: None,
        };
        if revision.is_some() && (is_a_download || path.is_file() || location == SHIPPED) {
            return Err(Failure::Usage("--ref is only for a git repository".into()));
        } else if location == SHIPPED {
            SHIPPED_FILES.iter().try_for_each(|(name, text)| fs::write(into.join(name), text))?;
        } else if is_a_download && last == INDEX {
            download(location, &into.join(INDEX)).await?;
        } else if let Some(folder) = own_folder(path).filter(|_| revision.is_none() && !is_bare) {
            fetched.name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            fetched.folder = folder.canonicalize()?;
            fetched.is_in_place = true;
        } else if is_a_download || path.is_file() {
            let file = if is_a_download { scratch.join("download") } else { path.to_owned() };
            if is_a_download {
                download(location, &file).await?;
            }
            fetched.folder = archive::unpack(&file, &fetched.folder)?;
            fetched.is_an_archive = true;
        } else {
            fetched.source.commit = Some(git::clone(location, revision.as_deref(), &into)?);
        }
        Ok(match subdir {
            Some(subdir) => fetched.narrowed(subdir)?,
            None => fetched,
        })
    }
}

impl Fetched {
    /// The id that it gets if none is given. One with a program goes by its folder, as under Synaps, and any other
    /// by its own name.
    pub(crate) fn id(&self) -> String {
        let Ok(Manifest { runs, contents, .. }) = Manifest::read(&self.folder, &self.name) else {
            return self.name.clone();
        };
        let is_by_its_folder =
            self.listing.is_some() || runs == Runs::Program && !self.is_an_archive;
        let own = contents.about.name.filter(|_| !is_by_its_folder);
        own.map_or(self.name.clone(), |name| crate::mcp_servers::usable_name(&name))
    }

    /// Checks the files, and copies them into an empty folder.
    pub(crate) fn stage(&self, home: &Home, id: &str, into: &Path) -> Result<(), Failure> {
        let Self { folder, is_in_place, listing, .. } = self;
        // Before anything walks the folder, which could be a whole home that was named by mistake.
        let runs = match Manifest::read(folder, id) {
            Err(ManifestError::Empty(_)) if listing.is_some() => None,
            read => Some(read.map_err(invalid_manifest(id))?.runs),
        };
        // Its author may have built it there, with a venv that links to their Python.
        if !is_in_place || runs != Some(Runs::Program) {
            super::files::check(folder)?;
        }
        let private = if *is_in_place { home.private_paths() } else { Vec::new() };
        super::files::copy(folder, into, &private)
            .map_err(|source| Failure::Copy { folder: folder.clone(), source })?;
        match listing {
            Some(listing)
                if [OWN, SYNAPS, MCPB].iter().all(|it| !into.join(it).exists())
                    || into.join(CLAUDE).exists() =>
            {
                Ok(add_to_manifest(into, listing)?)
            }
            _ => Ok(()),
        }
    }

    fn narrowed(mut self, subdir: &str) -> Result<Self, InstallError> {
        let folder = self.folder.join(subdir).canonicalize().ok().filter(|it| it.is_dir());
        let folder = folder.ok_or_else(|| InstallError::NoSubdir(subdir.to_owned()))?;
        let beneath =
            folder.strip_prefix(&self.folder).map_err(|_| InstallError::Outside(subdir.into()))?;
        if let Some(name) = beneath.file_name() {
            self.name = name.to_string_lossy().into_owned();
            let whole = Path::new(self.source.subdir.as_deref().unwrap_or_default()).join(beneath);
            self.source.subdir = Some(whole.display().to_string());
        }
        Ok(Self { folder, ..self })
    }
}

/// The folder that a path means: itself, or the one that its manifest or index is of.
fn own_folder(path: &Path) -> Option<&Path> {
    if path.is_dir() {
        return Some(path);
    }
    let is_a_manifest =
        [OWN, SYNAPS, CLAUDE, MCPB, SKILL, INDEX].iter().any(|it| path.ends_with(it));
    let is_hidden =
        |folder: &&Path| folder.ends_with(".claude-plugin") || folder.ends_with(".synaps-plugin");
    path.ancestors()
        .skip(1)
        .find(|folder| !is_hidden(folder))
        .filter(|_| is_a_manifest && path.is_file())
}

fn is_local(location: &str) -> bool {
    location.starts_with(['/', '.'])
        || location.starts_with("file:")
        || Path::new(location).exists()
}

fn choose_among(names: &[&str], wanted: Option<&str>) -> String {
    if let Some((wanted, nearest)) =
        wanted.and_then(|it| Some((it, text::nearest(it, names.iter().copied())?)))
    {
        return format!("that marketplace has no plugin named {wanted}; the nearest is {nearest}");
    }
    let more = if names.len() > NAMES_SHOWN {
        format!(" and {} more", names.len() - NAMES_SHOWN)
    } else {
        String::new()
    };
    format!(
        "that is a marketplace; choose with --plugin NAME among {}{more}",
        names[..names.len().min(NAMES_SHOWN)].join(", ")
    )
}

/// A marketplace's entry adds to a plugin's manifest, or stands in for it. It is written there so that the grant
/// pins it too.
fn add_to_manifest(folder: &Path, listing: &Map<String, Value>) -> io::Result<()> {
    let path = folder.join(CLAUDE);
    let own: Map<_, _> = if path.exists() {
        serde_json::from_str(&text::read_settings(&path)?)?
    } else {
        Map::new()
    };
    let merged = Value::from_iter(listing.clone().into_iter().chain(own));
    files::create_folder(path.parent().unwrap_or(folder))?;
    files::replace(&path, format!("{merged:#}\n").as_bytes())
}

async fn download(url: &str, to: &Path) -> Result<(), InstallError> {
    // The error's own message hides the cause, and quotes the URL, which may hold a token.
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        InstallError::Download(causes.last().map(ToString::to_string).unwrap_or_default())
    };
    let client = reqwest::Client::builder()
        .connect_timeout(SILENCE_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .build();
    let mut response = client
        .map_err(failed)?
        .get(url)
        .send()
        .await
        .and_then(|it| it.error_for_status())
        .map_err(failed)?;
    let mut file = fs::File::create(to)?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        size += chunk.len() as u64;
        if size + response.content_length().unwrap_or(0) > MAX_BYTES {
            return Err(InstallError::TooLarge);
        }
        file.write_all(&chunk)?;
    }
    Ok(())
}
