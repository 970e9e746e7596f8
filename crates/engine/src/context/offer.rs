//! Which of a round's tools the model is shown.

use std::{collections::BTreeMap, sync::Arc};

use turnhouse_host::ShownTools;

use super::exclusions::{Exclusion, fingerprint};
use crate::{
    size::Size,
    tool::{Encoded, Registered, ToolSet},
};

const MAX_NAMES_IN_A_NOTICE: usize = 8;

/// A round's tools, less those that are deferred and those that the model's server will not take. One that is
/// hidden can still be called.
pub(super) struct Offer {
    pub(super) tools: Arc<ToolSet>,
    excluded: Exclusion,
    found: Vec<String>,
    /// Places in `tools`.
    shown: Vec<usize>,
    /// None if all are shown, since `tools` has that encoding already.
    encoded: Option<Encoded>,
    /// What the user is told of the tools that are hidden.
    pub(super) notices: Vec<String>,
    /// For the system prompt, from each extension that has a tool shown.
    pub(super) instructions: Vec<String>,
}

impl Offer {
    /// If the server takes only so many tools, the last ones are hidden.
    pub(super) fn new(tools: Arc<ToolSet>, excluded: Exclusion, found: &[String]) -> Self {
        let mut shown = Vec::new();
        let mut surplus = Vec::new();
        let mut notices = Vec::new();
        let all = || tools.all().iter().enumerate();
        let deferred = |name: &String| {
            all().find(|(_, it)| it.definition.is_deferred && it.spec().name == *name)
        };
        for (at, tool) in all()
            .filter(|(_, it)| !it.definition.is_deferred)
            .chain(found.iter().filter_map(deferred))
        {
            let name = &tool.spec().name;
            if excluded.has(|| identity(tool)) {
                notices.push(format!(
                    "the tool {name} is left out, since the server rejects its definition"
                ));
            } else if excluded.most == Some(shown.len()) {
                surplus.push(name.as_str());
            } else {
                shown.push(at);
            }
        }
        if !surplus.is_empty() {
            notices.push(surplus_notice(shown.len(), surplus));
        }
        let hides_any = !shown.iter().copied().eq(0..tools.all().len());
        let encoded = hides_any.then(|| Encoded::new(shown.iter().map(|at| &tools.all()[*at])));
        let instructions = instructions(shown.iter().map(|at| &tools.all()[*at]));
        Self { tools, excluded, found: found.to_vec(), shown, encoded, notices, instructions }
    }

    /// Whether making it anew from these would give the same.
    pub(super) fn is_of(
        &self,
        tools: &Arc<ToolSet>,
        excluded: &Exclusion,
        found: &[String],
    ) -> bool {
        Arc::ptr_eq(&self.tools, tools) && self.excluded == *excluded && self.found == found
    }

    pub(super) fn shown(&self) -> impl Iterator<Item = &Registered> {
        self.shown.iter().map(|at| &self.tools.all()[*at])
    }

    pub(super) fn encoded(&self) -> &ShownTools {
        &self.encoding().json
    }

    pub(super) fn size(&self) -> Size {
        self.encoding().size
    }

    fn encoding(&self) -> &Encoded {
        self.encoded.as_ref().unwrap_or_else(|| self.tools.encoded())
    }
}

/// It changes with the tool's definition, so a tool that has been mended is offered again.
pub(super) fn identity(tool: &Registered) -> u64 {
    let spec = tool.spec();
    fingerprint((&spec.name, &spec.description, &spec.input_schema))
}

fn instructions<'a>(tools: impl Iterator<Item = &'a Registered>) -> Vec<String> {
    let given = tools.filter_map(|Registered { definition, .. }| {
        definition.extension.as_ref().zip(definition.instructions.as_ref())
    });
    let by_extension = BTreeMap::from_iter(given).into_iter();
    by_extension
        .map(|(id, text)| format!("The extension {id} says of its own tools:\n\n{text}"))
        .collect()
}

fn surplus_notice(shown: usize, mut surplus: Vec<&str>) -> String {
    let count = surplus.len();
    if count > MAX_NAMES_IN_A_NOTICE {
        surplus.truncate(MAX_NAMES_IN_A_NOTICE);
        surplus.push("…");
    }
    let names = surplus.join(", ");
    format!(
        "the server takes {shown} tools, so {count} more are left out ({names}); choose with --tools"
    )
}
