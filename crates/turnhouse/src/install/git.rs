//! Cloning with the user's own git, which has their logins and may ask on the terminal.

use std::{ffi::OsStr, fs, path::Path};

use super::InstallError;

/// Checks `revision` out in the empty folder `into`, and gives the commit. With none, it takes the default branch.
pub(super) fn clone(
    url: &str,
    revision: Option<&str>,
    into: &Path,
) -> Result<String, InstallError> {
    let git = |args: &[&str]| {
        let settings = ["-c", "protocol.ext.allow=never", "-c", "advice.detachedHead=false", "-C"]
            .map(OsStr::new);
        let args = Vec::from_iter(
            settings.into_iter().chain([into.as_os_str()]).chain(args.iter().map(OsStr::new)),
        );
        let status = turnhouse_process::run_in_foreground("git", &args);
        status
            .map(|it| it.success())
            .map_err(|error| InstallError::Clone(format!("it cannot be run ({error}); install it")))
    };
    // A commit can be named by a prefix, which only the whole history resolves.
    let extent = if revision.is_some() { "--no-checkout" } else { "--depth=1" };
    if !git(&["clone", "--quiet", extent, "--", url, "."])? {
        return Err(InstallError::Clone("check the URL, and your access to it".into()));
    }
    if let Some(revision) = revision
        && (revision.starts_with('-') || !git(&["checkout", "--quiet", revision, "--"])?)
    {
        return Err(InstallError::Revision(revision.to_owned()));
    }
    if !git(&["checkout", "--quiet", "--detach"])? {
        return Err(InstallError::Clone("it has no commit".into()));
    }
    Ok(fs::read_to_string(into.join(".git/HEAD"))?.trim().to_owned())
}

/// The repository, the revision and the folder that a page such as `…/OWNER/REPO/tree/main/plugins/a` shows.
pub(super) fn of_page(url: &str) -> Option<(&str, &str, Option<&str>)> {
    let (repository, rest) = url.split_once("/-/tree/").or_else(|| url.split_once("/tree/"))?;
    let (revision, folder) =
        rest.split_once('/').map_or((rest, None), |(revision, folder)| (revision, Some(folder)));
    (url.starts_with("https://") && repository.matches('/').count() >= 4)
        .then_some((repository, revision, folder))
}
