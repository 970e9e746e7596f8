use turnhouse_protocol::extension::ToolOutput;

use super::walk::{Lines, Walk};
use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::List,
};

pub(crate) fn list(
    folder: &Folder,
    start: Resolved,
    list: List,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let walk = Walk::new(folder, &start, list.glob.as_deref(), call)?;
    let mut lines = Lines::new(call);
    for (path, is_folder) in walk.entries(list.glob.is_some()) {
        if !lines.push(&format!("{}{}", folder.shown(&path), if is_folder { "/" } else { "" })) {
            break;
        }
    }
    Ok(walk.output(lines, "There are no files, unless git ignores them."))
}
