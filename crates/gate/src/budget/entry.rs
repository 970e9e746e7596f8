//! One `[[budgets]]` entry, of the config or of a policy.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_home::paths::UserPath;
use turnhouse_protocol::api::{Amounts, BudgetInfo, Period};

use super::{OverBudget, charge::Charge, ledger::Account, team::SharedBudget};
use crate::{
    error::Refusal,
    glob::{Glob, NoModelPattern},
    policy::Line,
};

const WARNING_SHARE: f64 = 0.8;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Budget")]
pub struct BudgetEntry {
    per: Period,
    calls: Option<u64>,
    tokens: Option<u64>,
    cost: Option<f64>,
    model: Option<Glob>,
    project: Option<UserPath>,
    key: Option<Glob>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidBudget {
    #[error("a budget needs at least one of `cost`, `tokens` and `calls`")]
    NoLimit,
    #[error("a budget's cost is a number that is 0 or more")]
    Cost,
    #[error(transparent)]
    Model(#[from] NoModelPattern),
}

/// Who has set a budget. The team's are counted in its database, and the others on this machine.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    User,
    Administrator,
    Team,
}

/// A limit on what the calls that it covers may take together, in each period.
#[derive(Clone)]
pub struct Budget {
    pub(crate) line: Line,
    pub(super) owner: Owner,
    entry: BudgetEntry,
    /// With no links in it, as a session's folder is.
    project: Option<PathBuf>,
}

impl Budget {
    pub fn of_config(line: Line, entry: BudgetEntry) -> Result<Self, InvalidBudget> {
        entry.model.clone().map(Glob::of_models).transpose()?;
        match entry {
            BudgetEntry { calls: None, tokens: None, cost: None, .. } => {
                return Err(InvalidBudget::NoLimit);
            }
            BudgetEntry { cost: Some(cost), .. } if !(0.0..f64::MAX).contains(&cost) => {
                return Err(InvalidBudget::Cost);
            }
            _ => {}
        }
        let real = |folder: &UserPath| folder.path.canonicalize().unwrap_or(folder.path.clone());
        Ok(Self { line, owner: Owner::User, project: entry.project.as_ref().map(real), entry })
    }

    pub(crate) fn of_policy(
        line: Line,
        entry: BudgetEntry,
        owner: Owner,
    ) -> Result<Self, InvalidBudget> {
        Ok(Self { owner, ..Self::of_config(line, entry)? })
    }

    pub(super) fn per(&self) -> Period {
        self.entry.per
    }

    /// Its scope leaves the limits out, so that changing those keeps what has been spent.
    pub(super) fn shared(&self) -> SharedBudget {
        let BudgetEntry { per, calls, tokens, cost, model, project, key } = &self.entry;
        let scope = serde_json::json!([per, model, project.as_ref().map(|it| &it.written), key]);
        SharedBudget {
            scope: scope.to_string(),
            per: *per,
            calls: *calls,
            tokens: *tokens,
            cost: *cost,
        }
    }

    pub(super) fn limits_cost(&self) -> bool {
        self.entry.cost.is_some()
    }

    pub(super) fn covers(&self, Account { model, project, key }: &Account) -> bool {
        let holds = |folder| project.as_ref().is_some_and(|it| Path::new(it).starts_with(folder));
        self.entry.model.as_ref().is_none_or(|glob| glob.matches(model))
            && self.project.as_ref().is_none_or(holds)
            && self
                .entry
                .key
                .as_ref()
                .is_none_or(|glob| key.as_ref().is_some_and(|it| glob.matches(it)))
    }

    /// Says what is lacking, unless each limit has something left after `used`, and enough for `needed`.
    pub(super) fn shortfall(&self, used: Charge, needed: Charge) -> Option<String> {
        self.measures(used).zip(self.measures(needed)).find_map(
            |((unit, limit, used), (.., needed))| {
                let left = limit - used;
                if left <= 0.0 {
                    Some("is used up".into())
                } else if needed > left {
                    Some(format!(
                        "has {} left, and this call needs {}",
                        unit.of(left),
                        unit.of(needed)
                    ))
                } else {
                    None
                }
            },
        )
    }

    /// For a call that it has no room for. `wait` is the seconds until some of it is free again.
    pub(super) fn refusal(&self, used: Charge, needed: Charge, note: &str, wait: u64) -> Refusal {
        let lack = self.shortfall(used, needed).unwrap_or("is used up".into());
        Refusal::OverBudget(OverBudget {
            wait: self.shortfall(Charge::default(), needed).is_none().then_some(wait),
            per: self.per(),
            why: format!("the budget of {self} ({}) {lack}{note}", self.line),
        })
    }

    pub(super) fn is_low(&self, used: Charge) -> bool {
        self.measures(used).any(|(_, limit, used)| used >= limit * WARNING_SHARE)
    }

    pub(super) fn info(&self, used: Charge) -> BudgetInfo {
        let BudgetEntry { per, calls, tokens, cost, model, key, .. } = &self.entry;
        let amounts = |whole: fn(u64, u64) -> u64, part: fn(f64, f64) -> f64| {
            let mut amounts = Amounts::default();
            amounts.calls = calls.map(|limit| whole(limit, used.calls));
            amounts.tokens = tokens.map(|limit| whole(limit, used.tokens));
            amounts.cost = cost.map(|limit| part(limit, used.cost));
            amounts
        };
        let mut info = BudgetInfo::default();
        info.file = self.line.file.to_path_buf();
        info.line = self.line.number;
        info.per = *per;
        info.model = model.as_ref().map(Glob::to_string);
        info.project = self.project.clone();
        info.key = key.as_ref().map(Glob::to_string);
        info.limit = amounts(|limit, _| limit, |limit, _| limit);
        info.used = amounts(|_, used| used, |_, used| used);
        info.left = amounts(u64::saturating_sub, |limit, used| (limit - used).max(0.0));
        info.team = self.owner == Owner::Team;
        info.warning = self.is_low(used);
        info
    }

    /// Each limit that it has, beside that part of `charge`.
    fn measures(&self, charge: Charge) -> impl Iterator<Item = (Unit, f64, f64)> {
        let BudgetEntry { calls, tokens, cost, .. } = self.entry;
        let measures = [
            calls.map(|limit| (Unit::Calls, limit as f64, charge.calls as f64)),
            tokens.map(|limit| (Unit::Tokens, limit as f64, charge.tokens as f64)),
            cost.map(|limit| (Unit::Cost, limit, charge.cost)),
        ];
        measures.into_iter().flatten()
    }
}

#[derive(Clone, Copy)]
enum Unit {
    Calls,
    Tokens,
    Cost,
}

impl Unit {
    fn of(self, amount: f64) -> String {
        match self {
            Self::Calls if amount == 1.0 => "1 call".into(),
            Self::Calls => format!("{amount} calls"),
            Self::Tokens => format!("{amount} tokens"),
            Self::Cost => format!("{} in cost", (amount * 1e6).round() / 1e6),
        }
    }
}

/// Such as `50 calls a day for openai:*`.
impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = self.measures(Charge::default()).map(|(unit, limit, _)| unit.of(limit));
        write!(f, "{} a {}", Vec::from_iter(limits).join(" and "), self.per())?;
        self.entry.model.iter().try_for_each(|model| write!(f, " for {model}"))?;
        self.project.iter().try_for_each(|folder| write!(f, " in {}", folder.display()))?;
        self.entry.key.iter().try_for_each(|key| write!(f, " with the key {key}"))?;
        if self.owner == Owner::Team { f.write_str(" for the whole team") } else { Ok(()) }
    }
}
