//! What rules can tell of a bash command line.
//!
//! Only a plain line is taken apart for a permission: words that expand to nothing but file names, joined
//! by `&&`, `||`, `;`, `|` or a newline. A restriction looks at any line, and errs toward matching.

use tree_sitter::{Node, Parser};

/// With one of these, a command line can do more than its first words say.
pub(super) const SHELL_SYNTAX: [char; 10] = [';', '&', '|', '\n', '`', '$', '<', '>', '(', ')'];
const MAX_PARSED_BYTES: usize = 16 * 1024;
/// They write no file.
const PLAIN_REDIRECTIONS: [&str; 6] =
    ["2>&1", "1>&2", ">&2", ">/dev/null", "2>/dev/null", "&>/dev/null"];

/// Words that come before a command without being it.
const LEAD_INS: [&str; 14] = [
    "if", "then", "elif", "else", "while", "until", "do", "{", "!", "time", "exec", "env",
    "command", "xargs",
];
/// Each costs a copy of the rest of the line.
const MAX_LEAD_INS_TRIED: usize = 8;
/// What these do is all in their arguments, so a prefix of one would allow anything.
const OPEN_ENDED: &str = "bash sh zsh dash fish eval source . sudo doas su env exec command builtin \
    xargs find timeout nice nohup time watch ssh python node deno ruby perl php awk sed rm mv cp dd \
    chmod ln tee curl wget busybox stdbuf setsid flock";
/// These have no subcommand, whatever their first argument looks like.
const SIMPLE: &str = "cd ls cat echo head tail grep rg wc diff sort touch mkdir pytest mypy";
/// These do nothing without a subcommand.
const SUITES: &str =
    "git gh npm npx pnpm yarn bun bunx pip uv uvx poetry cargo go docker podman kubectl";
/// After one of these, the next word says what is run.
const RUNNERS: [&str; 5] = ["run", "exec", "x", "dlx", "-m"];

/// The commands of a plain line, as they are written. None if it is not one.
pub(crate) fn plain_commands(line: &str) -> Option<Vec<&str>> {
    if !line.contains(SHELL_SYNTAX) {
        return Some(vec![line]);
    }
    // The parser and bash disagree on which of these part two words.
    let is_odd = |c: char| (c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\t' | '\n');
    if line.len() > MAX_PARSED_BYTES || line.contains(is_odd) {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(line, None)?;

    let mut commands = Vec::new();
    let mut read = 0;
    let mut unseen = vec![tree.root_node()];
    while let Some(node) = unseen.pop() {
        let text = line.get(node.byte_range())?;
        if node.has_error() || !is_plain(node, text) {
            return None;
        }
        if node.kind() == "command" {
            // The parser can read on past a line's end, which bash never does.
            if has_bare_newline(node, line) {
                return None;
            }
            commands.push(text);
        }
        if node.child_count() > 0 && !matches!(node.kind(), "file_redirect" | "string") {
            let children = Vec::from_iter(node.children(&mut node.walk()));
            unseen.extend(children.into_iter().rev());
        } else if line.get(read..node.start_byte())?.trim().is_empty() {
            read = node.end_byte();
        } else {
            return None;
        }
    }
    (line[read..].trim().is_empty() && !commands.is_empty()).then_some(commands)
}

fn is_plain(node: Node<'_>, text: &str) -> bool {
    match node.kind() {
        "program"
        | "list"
        | "pipeline"
        | "redirected_statement"
        | "command"
        | "command_name"
        | "concatenation"
        | "&&"
        | "||"
        | ";"
        | "|"
        | "=" => true,
        "variable_assignment" => node.parent().is_some_and(|parent| parent.kind() == "command"),
        "word" | "number" | "variable_name" => {
            !text.contains(SHELL_SYNTAX) && !text.contains(['\\', '\'', '"', '#', ' '])
        }
        "raw_string" => text.matches('\'').count() == 2,
        "string" => {
            !text.contains(['$', '`']) && text.matches('"').count() == 2 && !text.ends_with("\\\"")
        }
        "file_redirect" => PLAIN_REDIRECTIONS.contains(&&*text.replace("> ", ">")),
        _ => false,
    }
}

fn has_bare_newline(command: Node<'_>, line: &str) -> bool {
    let words = Vec::from_iter(command.children(&mut command.walk()));
    words.windows(2).any(|pair| line[pair[0].end_byte()..pair[1].start_byte()].contains('\n'))
}

/// All that may be a command in the line: as it is written, with one space between its words, without its
/// quotes, and with and without each word that leads into it.
pub(crate) fn possible_commands(line: &str) -> Vec<String> {
    let is_lead_in = |word: &&String| LEAD_INS.contains(&word.as_str()) || word.contains('=');
    let plain = plain_commands(line).unwrap_or_default();
    let spellings = line.split(SHELL_SYNTAX).chain(plain.iter().copied()).flat_map(|part| {
        [Some(part.split_whitespace().map(str::to_owned).collect()), shlex::split(part)]
    });
    let mut commands = Vec::from_iter(plain.iter().map(|&command| command.to_owned()));
    for words in spellings.flatten() {
        let lead_ins = words.iter().take_while(is_lead_in).count();
        let starts = (0..lead_ins.min(MAX_LEAD_INS_TRIED)).chain([lead_ins]);
        commands.extend(starts.map(|start| words[start..].join(" ")));
    }
    commands
}

/// The first words of a command, which say what it does: `cargo test` of `cargo test --lib x`. None if
/// only all of it does.
pub(crate) fn prefix(command: &str) -> Option<String> {
    let is_name = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
    };
    let words = Vec::from_iter(command.split(' '));
    let program =
        words.first().filter(|it| !it.is_empty() && !it.contains(['=', '\'', '"', '\\']))?;
    let name =
        program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_in = |list: &str, name: &str| list.split(' ').any(|it| it == name);
    let is_open_ended = |name: &str| is_in(OPEN_ENDED, name) || name.is_empty();
    let count = match words[1..] {
        [first, ..] if is_open_ended(name) && (name, first) != ("python", "-m") => return None,
        [runner, what, ..] if RUNNERS.contains(&runner) && is_name(&what) => {
            (!is_open_ended(what.trim_end_matches(|c: char| c.is_ascii_digit()))).then_some(3)?
        }
        [runner, ..] if RUNNERS.contains(&runner) => return None,
        _ if is_open_ended(name) => return None,
        _ if is_in(SIMPLE, name) => 1,
        [subcommand, ..] if is_name(&subcommand) => 2,
        // Such as `git -C dir push`, whose subcommand is further on.
        [flag, ref rest @ ..] if flag.starts_with('-') && rest.iter().any(is_name) => return None,
        _ if is_in(SUITES, name) => return None,
        _ => 1,
    };
    Some(words[..count].join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_line_gives_its_commands() {
        let rows: [(&str, &[&str]); 7] = [
            ("ls *.rs", &["ls *.rs"]),
            ("a 1 && b -x | c; d || e\nf", &["a 1", "b -x", "c", "d", "e", "f"]),
            ("make 2>&1 | tail -n 5", &["make", "tail -n 5"]),
            ("a > /dev/null 2>&1 && b", &["a", "b"]),
            ("git commit -m 'a; $(b)'", &["git commit -m 'a; $(b)'"]),
            ("grep \"a\\|b (c)\" x && y", &["grep \"a\\|b (c)\" x", "y"]),
            ("A=1 a --b=\"c d\"; e", &["A=1 a --b=\"c d\"", "e"]),
        ];
        for (line, expected) in rows {
            assert_eq!(plain_commands(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn a_line_that_could_do_more_than_its_words_say_gives_none() {
        let lines = "a $(b)¦a `b`¦a \"$b\"¦a \"`b`\"¦a $b¦a > f¦a >> f; b¦a < f¦a >/dev/null f¦a & b¦(a)¦\
                     { a; }¦a <(b)¦a \\; b¦a \\\nb¦a\rb; c¦a\u{a0}; b¦a # c\nb¦a \"\\\"; b; \"¦a $'\\''; b¦\
                     A=1; a¦a() { b; }¦if a; then b; fi¦a <<E\nb\nE¦a &&¦a 'b; c¦! a; b¦a >&f¦;¦a 2>&1x";
        for line in lines.split('¦') {
            assert_eq!(plain_commands(line), None, "{line:?}");
        }
    }

    #[test]
    fn a_restriction_sees_a_command_with_and_without_what_leads_into_it() {
        let rows = [
            ("ls && env", "env"),
            ("ls | xargs rm", "xargs rm"),
            ("ls | xargs rm", "rm"),
            ("if A=1 env  x; then y; fi", "env x"),
            ("ls; DEBUG=1 make", "DEBUG=1 make"),
            ("ls; git  push", "git  push"),
            ("a=1 b=1 c=1 d=1 e=1 f=1 g=1 h=1 i=1 'rm' x", "rm x"),
        ];
        for (line, command) in rows {
            assert!(possible_commands(line).iter().any(|it| it == command), "{command} in {line}");
        }
    }

    #[test]
    fn a_prefix_says_what_a_command_does() {
        let rows = [
            ("cargo test --lib x", Some("cargo test")),
            ("git commit -m 'x'", Some("git commit")),
            ("npm run test:unit -- x", Some("npm run test:unit")),
            ("python3.11 -m pytest -q", Some("python3.11 -m pytest")),
            ("pytest tests/a.py", Some("pytest")),
            ("./gradlew", Some("./gradlew")),
            ("git -C x push", None),
            ("uv run python x.py", None),
            ("/usr/bin/python3 x.py", None),
            ("bash -c x", None),
            ("rm x", None),
            ("rm run out", None),
            ("just -f other deploy", None),
            ("pnpm --version", None),
            ("cd tests", Some("cd")),
            (". env.sh", None),
            ("A=1 make", None),
        ];
        for (command, expected) in rows {
            assert_eq!(prefix(command).as_deref(), expected, "{command}");
        }
    }
}
