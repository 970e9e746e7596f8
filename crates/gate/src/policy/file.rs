//! The format of a policy file, and finding and reading those in force.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use toml::Spanned;
use turnhouse_home::{Home, text};
use turnhouse_protocol::Price;

use super::{Policy, place::PlacePattern};
use crate::{
    budget::{Budget, BudgetEntry, Owner, PriceEntry},
    edits::Parts,
    error::Refusal,
    file_cache::FileCache,
    glob::Glob,
};

/// Says what is wrong with a rule. The gate knows no tools, so it is given this.
pub type RuleCheck = fn(&str) -> Result<(), Box<dyn Error>>;

/// A line of a policy, or of the config.
#[derive(Clone, Debug)]
pub struct Line {
    pub file: Arc<Path>,
    pub number: usize,
}

/// Why a policy file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum PolicyFileError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("line {line}: {message}")]
    Invalid { line: usize, message: String },
}

/// With none, all is allowed.
type List<T> = Option<Spanned<Vec<Spanned<T>>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    models: List<Glob>,
    destinations: List<PlacePattern>,
    hosts: List<PlacePattern>,
    extensions: List<Glob>,
    require_sandbox: Option<Spanned<bool>>,
    deny: Vec<Spanned<String>>,
    ask: Vec<Spanned<String>>,
    budgets: Vec<Spanned<BudgetEntry>>,
    prices: BTreeMap<Spanned<String>, PriceEntry>,
}

/// One file, with the line of each thing that it says.
pub(super) struct PolicyFile {
    pub(super) path: Arc<Path>,
    pub(super) models: Option<AllowList<Glob>>,
    pub(super) destinations: Option<AllowList<PlacePattern>>,
    pub(super) hosts: Option<AllowList<PlacePattern>>,
    pub(super) extensions: Option<AllowList<Glob>>,
    pub(super) require_sandbox: Option<Line>,
    pub(super) deny: Vec<(Line, String)>,
    pub(super) ask: Vec<(Line, String)>,
    pub(super) budgets: Vec<Budget>,
    pub(super) prices: Vec<(Line, Glob, Price)>,
    pub(super) parts: Parts,
}

pub(super) struct AllowList<T> {
    pub(super) key: &'static str,
    pub(super) line: Line,
    pub(super) entries: Vec<(Line, T)>,
}

/// Looks at the files whenever it is asked, so that an edit holds from the next call.
pub(crate) struct PolicyFiles {
    system: &'static Path,
    named: Option<PathBuf>,
    team: PathBuf,
    caches: [FileCache<PolicyFile>; 3],
    pub(crate) check_rule: RuleCheck,
}

impl PolicyFiles {
    pub(crate) fn new(home: &Home, check_rule: RuleCheck) -> Self {
        let system = home.system_policy();
        let named = home.named_policy().filter(|path| *path != system || !system.exists());
        let (named, team) = (named.map(Path::to_owned), home.team_policy().to_owned());
        Self { system, named, team, caches: Default::default(), check_rule }
    }

    /// A machine need have no policy of its own. But one that is named, or linked to, has to be there. So does
    /// the team's, on a machine that is in one.
    pub(crate) fn read(&self, is_in_a_team: bool) -> Result<Policy, Refusal> {
        let is_there = |path: &&Path| {
            !fs::symlink_metadata(path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        };
        let team = Some(&*self.team).filter(is_there);
        if is_in_a_team && team.is_none() {
            return Err(Refusal::NoTeamPolicy);
        }
        let paths = [
            (Some(self.system).filter(is_there), Owner::Administrator),
            (self.named.as_deref(), Owner::Administrator),
            (team, Owner::Team),
        ];
        let files = paths.into_iter().zip(&self.caches).filter_map(|((path, owner), cache)| {
            let path = path?;
            let file =
                cache.read(path, |saved| PolicyFile::parse(path, saved, owner, self.check_rule));
            Some(file.map_err(|source| Refusal::PolicyUnreadable {
                path: path.into(),
                source: source.into(),
            }))
        });
        files.collect::<Result<_, _>>().map(Policy)
    }
}

/// Whether `text` would do as a policy.
pub fn check(text: &str, check_rule: RuleCheck) -> Result<(), PolicyFileError> {
    PolicyFile::parse(Path::new(""), text.as_bytes(), Owner::Team, check_rule).map(drop)
}

impl PolicyFile {
    fn parse(
        path: &Path,
        saved: &[u8],
        owner: Owner,
        check_rule: RuleCheck,
    ) -> Result<Self, PolicyFileError> {
        let source = Source { file: path.into(), text: text::decode_settings(saved)? };
        let keys: Keys = toml::from_str(&source.text).map_err(|error| {
            let line = text::line_at(&source.text, error.span().map_or(0, |span| span.start));
            PolicyFileError::Invalid { line, message: text::suggest_key(error.message()) }
        })?;
        let Keys {
            models,
            destinations,
            hosts,
            extensions,
            require_sandbox,
            deny,
            ask,
            budgets,
            prices,
        } = keys;
        let budget = |(line, entry): (Line, _)| {
            Budget::of_policy(line.clone(), entry, owner).map_err(|why| line.invalid(why))
        };
        let file = Self {
            models: source.allow_list("models", models),
            destinations: source.allow_list("destinations", destinations),
            hosts: source.allow_list("hosts", hosts),
            extensions: source.allow_list("extensions", extensions),
            require_sandbox: require_sandbox
                .filter(|it| *it.get_ref())
                .map(|it| source.line_of(&it)),
            deny: source.lined(deny),
            ask: source.lined(ask),
            budgets: source.lined(budgets).into_iter().map(budget).collect::<Result<_, _>>()?,
            prices: Vec::from_iter(prices.into_iter().map(|(models, price)| {
                (source.line_of(&models), models.into_inner().into(), price.into())
            })),
            parts: Parts::of_toml(&source.text).within(path),
            path: source.file,
        };
        let listed =
            file.models.iter().flat_map(|list| &list.entries).map(|(line, model)| (line, model));
        for (line, model) in listed.chain(file.prices.iter().map(|(line, model, _)| (line, model)))
        {
            model.clone().of_models().map_err(|why| line.invalid(why))?;
        }
        for (line, rule) in file.deny.iter().chain(&file.ask) {
            check_rule(rule).map_err(|why| line.invalid(why))?;
        }
        Ok(file)
    }
}

struct Source {
    file: Arc<Path>,
    text: String,
}

impl Source {
    fn line_of<T>(&self, value: &Spanned<T>) -> Line {
        Line { file: self.file.clone(), number: text::line_at(&self.text, value.span().start) }
    }

    fn lined<T>(&self, values: Vec<Spanned<T>>) -> Vec<(Line, T)> {
        values.into_iter().map(|value| (self.line_of(&value), value.into_inner())).collect()
    }

    fn allow_list<T>(&self, key: &'static str, list: List<T>) -> Option<AllowList<T>> {
        list.map(|list| AllowList {
            key,
            line: self.line_of(&list),
            entries: self.lined(list.into_inner()),
        })
    }
}

impl Line {
    fn invalid(&self, why: impl ToString) -> PolicyFileError {
        PolicyFileError::Invalid { line: self.number, message: why.to_string() }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file.display(), self.number)
    }
}
