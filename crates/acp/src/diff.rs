//! A tool gives a unified diff, and an editor wants the text before and after.

/// One changed passage of a file, with the lines around it.
pub(crate) struct Hunk {
    /// None if the file was new or empty.
    pub(crate) old: Option<String>,
    pub(crate) new: String,
    /// Where `new` starts, from 1.
    pub(crate) line: u32,
}

pub(crate) fn hunks(diff: &str) -> Vec<Hunk> {
    let mut hunks = Vec::<Hunk>::new();
    // The first character of the previous line: ` `, `-` or `+`.
    let mut last_mark = " ";
    // A lone CR ends a line too, so the LF of a CRLF comes as a piece with no mark.
    for piece in diff.split_inclusive(['\r', '\n']) {
        hunks.extend(header(piece));
        let (Some(hunk), Some(marked)) = (hunks.last_mut(), piece.split_at_checked(1)) else {
            continue;
        };
        let (mark, text) = if piece == "\n" { (last_mark, piece) } else { marked };
        let side = if mark == "\\" { last_mark } else { mark };
        let old = hunk.old.as_mut().filter(|_| matches!(side, " " | "-"));
        let new = Some(&mut hunk.new).filter(|_| matches!(side, " " | "+"));
        for side in old.into_iter().chain(new) {
            // "\ No newline at end of file" takes back the one before it.
            if mark == "\\" {
                side.pop();
            } else {
                side.push_str(text);
            }
        }
        last_mark = mark;
    }
    hunks
}

/// Reads `@@ -3,7 +3,8 @@`.
fn header(line: &str) -> Option<Hunk> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let start: u32 = new.split([',', ' ']).next()?.parse().ok()?;
    Some(Hunk { old: (old != "0,0").then(String::new), new: String::new(), line: start.max(1) })
}
