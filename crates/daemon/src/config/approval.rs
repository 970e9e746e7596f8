//! `[approval]`. A rule that could never match is refused, since a deny rule would then guard nothing.

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{InvalidRule, Rule, Rules};
use turnhouse_gate::policy::RuleCheck;
use turnhouse_tools::{misspelt, takes_a_path};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Rules")]
pub(super) struct ApprovalRules {
    allow: Vec<CheckedRule>,
    ask: Vec<CheckedRule>,
    deny: Vec<CheckedRule>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(rename = "Rule", with = "String")]
struct CheckedRule(Rule);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleError {
    #[error(transparent)]
    Shape(#[from] InvalidRule),
    #[error("a rule names a tool that does not exist; the nearest is `{0}`")]
    Tool(&'static str),
    #[error("a rule's path is relative to the workspace, such as \"write(docs/*)\"")]
    Path,
}

/// For the rules of a policy, whose paths may also be absolute.
pub const CHECK_RULE: RuleCheck = |text| Ok(check_rule(&text.replacen("(/", "(", 1))?);

pub(crate) fn check_rule(text: &str) -> Result<(), RuleError> {
    CheckedRule::try_from(text.to_owned()).map(drop)
}

impl ApprovalRules {
    pub(super) fn rules(&self) -> Rules {
        let rules = |checked: &[CheckedRule]| checked.iter().map(|rule| rule.0.clone()).collect();
        Rules { allow: rules(&self.allow), ask: rules(&self.ask), deny: rules(&self.deny) }
    }
}

impl TryFrom<String> for CheckedRule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        let rule: Rule = text.parse()?;
        let tool = rule.tool();
        // A wildcard, or an extension's `ID:tool`, may name a tool that is not installed yet.
        if let Some(nearest) = misspelt(&tool).filter(|_| !tool.contains(['*', '?', ':'])) {
            return Err(RuleError::Tool(nearest));
        }
        let pattern = rule.pattern().unwrap_or_default();
        let is_anchored = ["/", "./", "../", "~/"].iter().any(|start| pattern.starts_with(start));
        if takes_a_path(&tool) && is_anchored {
            return Err(RuleError::Path);
        }
        Ok(Self(rule))
    }
}
