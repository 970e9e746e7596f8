//! The dialect of Jinja that Transformers gives to chat templates.

use std::io;

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Value, syntax::SyntaxConfig, value::Kwargs,
};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

/// A template is a stranger's program. This is ample for a window full of short messages.
const FUEL: u64 = 20_000_000;
const MAX_INDENT: usize = 16;

pub(super) fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, jiff::Timestamp::now()).map_err(failure)
    });
    environment.add_filter("tojson", tojson);
    // Templates ask this of `tools`, and Python's None is not.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    Ok(environment)
}

/// `generation` blocks mark the assistant's words for training, and render as their content.
pub(super) fn without_generation_tags(source: &str) -> String {
    ["{% ", "{%- "].iter().fold(source.to_owned(), |source, open| {
        source
            .replace(&format!("{open}generation "), &format!("{open}if true "))
            .replace(&format!("{open}endgeneration "), &format!("{open}endif "))
    })
}

fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// As Python's `json.dumps` writes it. Jinja's own filter would escape `<` and `'` for HTML.
fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let mut json = Vec::new();
    match options.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = vec![b' '; width.min(MAX_INDENT)];
            let formatter = PrettyFormatter::with_indent(&indent);
            value.serialize(&mut Serializer::with_formatter(&mut json, formatter))
        }
        None => value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
    }
    .map_err(failure)?;
    String::from_utf8(json).map_err(failure)
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String, Error> {
        environment()?.render_str(&without_generation_tags(source), ())
    }

    #[test]
    fn it_renders_as_transformers_does() {
        for (source, expected) in [
            (r#"{{ {"b": [1, "<é'>"], "a": none} | tojson }}"#, r#"{"b": [1, "<é'>"], "a": null}"#),
            ("{{ [1] | tojson(indent=4, ensure_ascii=false) }}", "[\n    1\n]"),
            ("  {% if true %}\n{{ ' a,b '.strip().split(',')[-1] }}{% endif %}", "b"),
            ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
            ("{%- generation -%} a {% endgeneration %}", "a "),
            ("{{ 'yes' if none is iterable else 'no' }}", "no"),
            ("{{ strftime_now('%d %b %Y') | length }}", "11"),
        ] {
            assert_eq!(render(source).unwrap(), expected);
        }
    }

    #[test]
    fn a_template_cannot_run_for_ever() {
        let source =
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
        let mut environment = environment().unwrap();
        environment.set_fuel(environment.fuel().map(|fuel| fuel / 1000));
        assert_eq!(environment.render_str(source, ()).unwrap_err().kind(), ErrorKind::OutOfFuel);
    }
}
