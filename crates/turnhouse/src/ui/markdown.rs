//! Markdown as styled lines for a terminal. Code is not wrapped, so that what is copied from it is whole.

use std::ops::Range;

use console::Style;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use textwrap::WordSplitter;

use super::terminal::escape_controls;

const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_TASKLISTS);

/// Where the last top-level block begins. More text can change nothing that comes before it.
pub(super) fn last_block(text: &str) -> usize {
    let mut depth = 0;
    let mut start = 0;
    for (event, range) in Parser::new_ext(text, OPTIONS).into_offset_iter() {
        if depth == 0 {
            start = range.start;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    text[..start].rfind('\n').map_or(0, |end| end + 1)
}

pub(super) fn render(text: &str, width: usize) -> Vec<String> {
    let mut page = Page { width, ..Page::default() };
    let mut events = Parser::new_ext(text, OPTIONS).into_offset_iter();
    while let Some((event, range)) = events.next() {
        match &event {
            Event::Start(tag) if would_lose_text(tag, text, range.clone()) => {
                if let Tag::Table(_) = tag {
                    page.begin_block();
                }
                page.write(text[range.clone()].trim_end(), page.style());
                events.find(|it| *it == (Event::End(tag.to_end()), range.clone()));
            }
            _ => page.take(event),
        }
    }
    page.end_line();
    page.lines
}

/// As in `__init__.py` or `2*3*4`, whose marks are none, or in a table with a `|` in a cell's code.
fn would_lose_text(tag: &Tag<'_>, text: &str, Range { start, end }: Range<usize>) -> bool {
    let cells = |row: &str| row.replace("\\|", "").trim().trim_matches('|').split('|').count();
    let is_in_a_word = |c: char| c.is_ascii_alphanumeric() || c == '/';
    match tag {
        Tag::Table(columns) => text[start..end].lines().any(|row| cells(row) > columns.len()),
        Tag::Emphasis | Tag::Strong => {
            text[start..].starts_with("__")
                || text[..start].ends_with(is_in_a_word)
                || text[end..].starts_with(is_in_a_word)
        }
        _ => false,
    }
}

#[derive(Default)]
struct Page {
    width: usize,
    is_in_code: bool,
    lines: Vec<String>,
    line: String,
    /// What each open list item or quote puts before a line. An item's marker is used once.
    margins: Vec<String>,
    styles: Vec<Style>,
    /// The next number of each open list, if it is numbered.
    numbers: Vec<Option<u64>>,
    /// The target of each open link, and where in the line its text begins.
    links: Vec<(String, usize)>,
    table: Vec<Vec<String>>,
}

impl Page {
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Code(code) => self.write(&code, self.style().cyan()),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.write(&text, self.style())
            }
            Event::SoftBreak | Event::HardBreak => self.new_line(),
            Event::TaskListMarker(is_done) => {
                self.write(if is_done { "[x] " } else { "[ ] " }, self.style())
            }
            Event::Rule => {
                self.begin_block();
                self.write(&"─".repeat(20), Style::new().dim());
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        let mut style = self.style();
        match tag {
            Tag::Paragraph | Tag::HtmlBlock | Tag::Table(_) => self.begin_block(),
            Tag::Heading { .. } => {
                self.begin_block();
                style = style.bold().underlined();
            }
            Tag::CodeBlock(kind) => {
                self.begin_block();
                if let CodeBlockKind::Fenced(language) = kind
                    && !language.is_empty()
                {
                    self.write(&format!("[{language}]"), Style::new().dim());
                    self.end_line();
                }
                self.is_in_code = true;
                style = style.cyan();
            }
            Tag::BlockQuote(_) => {
                self.begin_block();
                self.margins.push("│ ".into());
            }
            Tag::List(first) => {
                self.begin_block();
                self.numbers.push(first);
            }
            Tag::Item => {
                self.end_line();
                let number = self.numbers.last_mut().and_then(Option::as_mut);
                let number = number.map(|next| std::mem::replace(next, *next + 1));
                self.margins.push(number.map_or("• ".into(), |number| format!("{number}. ")));
            }
            Tag::TableHead => {
                self.table.push(Vec::new());
                style = style.bold();
            }
            Tag::TableRow => self.table.push(Vec::new()),
            Tag::Emphasis => style = style.italic(),
            Tag::Strong => style = style.bold(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.line.len()));
            }
            _ => {}
        }
        self.styles.push(style);
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_line();
                self.margins.pop();
            }
            TagEnd::CodeBlock => self.is_in_code = false,
            TagEnd::List(_) => _ = self.numbers.pop(),
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.line);
                self.table.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::Table => self.write_table(),
            // The target is always shown, so that a link cannot pass for another.
            TagEnd::Link | TagEnd::Image => {
                if let Some((target, start)) = self.links.pop()
                    && self
                        .line
                        .get(start..)
                        .is_none_or(|text| console::strip_ansi_codes(text) != target)
                {
                    self.write(&format!(" ({target})"), Style::new().dim());
                }
            }
            _ => {}
        }
    }

    fn write_table(&mut self) {
        let rows = std::mem::take(&mut self.table);
        let width = |at: usize| {
            rows.iter().filter_map(|row| Some(console::measure_text_width(row.get(at)?))).max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        if widths.iter().map(|width| width + 2).sum::<usize>() > self.width + 2
            && let [head, body @ ..] = &rows[..]
            && !body.is_empty()
        {
            return self.write_records(head, body);
        }
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, width)| {
                console::pad_str(cell, *width, console::Alignment::Left, None)
            });
            self.line = Vec::from_iter(cells).join("  ").trim_end().to_owned();
            self.new_line();
        }
    }

    /// A table that is too wide, with a line for each cell.
    fn write_records(&mut self, head: &[String], rows: &[Vec<String>]) {
        for (at, row) in rows.iter().enumerate() {
            if at > 0 {
                self.new_line();
            }
            for (name, cell) in head.iter().zip(row) {
                self.line = format!("{name}: {cell}");
                self.new_line();
            }
        }
    }

    fn style(&self) -> Style {
        self.styles.last().cloned().unwrap_or_default()
    }

    fn write(&mut self, text: &str, style: Style) {
        for (at, piece) in escape_controls(text).split('\n').enumerate() {
            if at > 0 {
                self.new_line();
            }
            if !piece.is_empty() {
                self.line += &style.clone().force_styling(true).apply_to(piece).to_string();
            }
        }
    }

    /// A blank line parts top-level blocks.
    fn begin_block(&mut self) {
        self.end_line();
        if self.margins.is_empty() && !self.lines.is_empty() {
            self.lines.push(String::new());
        }
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.new_line();
        }
    }

    fn new_line(&mut self) {
        let (first, line) = (self.margins.concat(), std::mem::take(&mut self.line));
        for margin in self.margins.iter_mut().filter(|margin| !margin.starts_with('│')) {
            *margin = " ".repeat(margin.chars().count());
        }
        if self.is_in_code {
            return self.lines.push(first + &line);
        }
        let rest = self.margins.concat();
        let options = textwrap::Options::new(self.width)
            .initial_indent(&first)
            .subsequent_indent(&rest)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        self.lines.extend(textwrap::wrap(&line, options).into_iter().map(Into::into));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_is_shown_and_no_mark_or_escape_is() {
        let text = "# Plan\nA **b** `c` &#27;[2J <T>\nsee [x](http://y) <http://z>\n\n\
                    1. one\n   - in\n     more\n2. two\n\n> said\n\n```rs\nf(*a*)\n\n  g\n```\n\
                    | a | bb |\n|--|--|\n| ccc | d |\n";
        let expected = "Plan\n\nA b c \\u{1b}[2J <T>\nsee x (http://y) http://z\n\n\
                        1. one\n   • in\n     more\n2. two\n\n│ said\n\n[rs]\nf(*a*)\n\n  g\n\n\
                        a    bb\nccc  d";
        let shown = render(text, 80).join("\n");
        assert_eq!(console::strip_ansi_codes(&shown), expected);
        assert!(shown.contains("\x1b[1mb\x1b[0m"));
    }

    #[test]
    fn no_text_is_lost_and_prose_fits_the_window() {
        let rows = [
            ("__init__.py 2*3*4 *so*", "__init__.py 2*3*4 so"),
            ("a|b\n-|-\n`c|d`|e", "a|b\n-|-\n`c|d`|e"),
            ("- one **two three** four five", "• one two three four\n  five"),
            ("a|b\n-|-\nsome long cell|and more", "a: some long cell\nb: and more"),
            ("```\na line of code stays as it is\n```", "a line of code stays as it is"),
        ];
        for (text, expected) in rows {
            assert_eq!(console::strip_ansi_codes(&render(text, 20).join("\n")), expected);
        }
    }

    #[test]
    fn a_block_is_open_until_the_next_has_begun() {
        for (text, open) in
            [("a\nb", "a\nb"), ("a\n\n- b\n\n- c", "- b\n\n- c"), ("```\na\n\nb", "```\na\n\nb")]
        {
            assert_eq!(&text[last_block(text)..], open);
        }
    }
}
